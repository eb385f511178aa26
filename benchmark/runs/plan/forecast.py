"""What a plan has left to do, and the time, GPU memory and disk that it needs."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import torch

from ...cache.process_state import isolated
from ...contract.method import Method
from ...contract.stand_in import StandIn
from ...contract.training_data import TrainingData, training_data
from ...devices.meta import META
from ...devices.rates import Rates
from ...errors import NotApplicable
from ...methods.episode_method import EpisodeMethod
from ...methods.registry import reloaded
from ...progress import note
from ...results.result import Result
from ...tasks.suites import Suite
from ..fit.fitting import is_fitted
from ..predict.answering import calls_left
from ..record.result_files import ResultFile
from .costs import Costs, TrainingCost
from .earlier_times import earlier_results, earlier_times
from .jobs import Job
from .planning import Plan


@dataclass(frozen=True)
class Forecast:
    """One job's part in `--dry-run`."""

    job: Job
    fit_cached: bool
    results_cached: int
    results: int
    seconds: float
    counted: bool  # the fit's time comes from its operations, not from earlier runs
    guessed: bool  # it comes from the budget alone
    # The peak of its largest training step. None if the method declares no `trainings`, or needs no GPU.
    gpu_bytes: int | None
    checkpoint_bytes: int  # freed when the fit ends
    cache_bytes: int
    # The calls that an `EpisodeMethod` has left to answer, and the images in them. None for other methods.
    requests: int | None
    images: int | None


@dataclass(frozen=True)
class _FitCost:
    """What a method's fit on some data takes, with any seed."""

    method: Method
    family: str  # the method and its ablations
    trainings: list[TrainingCost] | None  # None if they are not known
    cache_bytes: int = 0
    why_not_applicable: str = ""


def forecast(plan: Plan, rates: Rates) -> list[Forecast]:
    """For each job, in the order of running. Those that do not apply go to `plan.skipped` instead."""
    forecaster = _Forecaster(plan, rates)
    forecasts = []
    for job in (job for wave in plan.waves() for job in wave):
        fit = forecaster.fit_cost(job)
        if fit.why_not_applicable:
            plan.skipped += [skip for skip in job.skips(fit.why_not_applicable) if skip not in plan.skipped]
        else:
            forecasts.append(forecaster.of_job(job, fit))
    return forecasts


class _Forecaster:
    def __init__(self, plan: Plan, rates: Rates) -> None:
        self.plan = plan
        self.rates = rates
        self.costs = Costs(rates.precision, rates.gpu_bytes)
        self.data: dict[Hashable, TrainingData] = {}
        self.fits: dict[Hashable, _FitCost] = {}
        self.earlier: dict[str, list[Result]] = {}
        self.trained: set[Hashable] = set()  # the encoders of the jobs so far
        # Only the folder that was loaded last can import its neighbours.
        self.source = lru_cache(maxsize=1)(lambda method: reloaded(plan.sources[method]))

    def of_job(self, job: Job, fit: _FitCost) -> Forecast:
        settings, absent = job.settings, self.plan.absent
        results = len(job.suites) * len(settings.shots)
        results_left = list(product(job.suites, settings.shots))
        fit_cached = False
        requests = images = None
        if job.suites[0].train_data not in absent:
            setup = job.setup(self.source(job.method), torch.device("cpu"))
            fit_cached = is_fitted(setup)
            here = [suite for suite in job.suites if suite.data_for(settings.split) not in absent]
            to_do = []
            for suite, shots in product(here, settings.shots):
                file = ResultFile(job, setup, suite, shots)
                if file.stored_path() is None:
                    to_do.append(file)
                else:
                    results_left.remove((suite, shots))
            if isinstance(setup.method, EpisodeMethod):
                requests, images = _requests_left(job, setup.method, to_do)

        if job.method not in self.earlier:
            self.earlier[job.method] = earlier_results(job, self.rates.device_kind)
        earlier = earlier_times(job, self.earlier[job.method], self.rates.device_kind)
        fit_seconds = earlier.fit_seconds if fit.trainings is None else self.training_seconds(job, fit)
        test_seconds = sum(
            self.test_seconds(job, fit, suite, shots) or earlier.result_seconds
            for suite, shots in results_left
        )
        must_fit = bool(results_left) and not fit_cached
        trainings = fit.trainings or []
        needs_gpu = self.rates.device_kind == "cuda" or settings.budget == "paper"
        return Forecast(
            job=job,
            fit_cached=fit_cached,
            results_cached=results - len(results_left),
            results=results,
            seconds=float(test_seconds + must_fit * fit_seconds),
            counted=fit.trainings is not None,
            guessed=fit.trainings is None and earlier.guessed,
            gpu_bytes=max((each.peak_bytes for each in trainings if needs_gpu), default=None),
            checkpoint_bytes=max((each.checkpoint_bytes for each in trainings if must_fit), default=0),
            cache_bytes=must_fit * fit.cache_bytes,
            requests=requests,
            images=images,
        )

    def training_seconds(self, job: Job, fit: _FitCost) -> float:
        """An encoder counts once for a method and its ablations, which share it."""
        seconds = 0.0
        for training in fit.trainings or []:
            key = fit.family, job.suites[0].train_data, job.seed, training
            if training.is_learners or fit.method.supervised or key not in self.trained:
                seconds += self.rates.seconds(training.work, training.is_graphed)
            self.trained.add(key)
        return seconds

    def test_seconds(self, job: Job, fit: _FitCost, suite: Suite, shots: int) -> float | None:
        episode = self.costs.of_episode(fit.method, job.ways, shots, job.settings.queries or suite.queries)
        return self.rates.seconds(episode) * job.settings.episode_count(suite) if episode else None

    def fit_cost(self, job: Job) -> _FitCost:
        key = job.method, job.ways, job.suites[0].name
        if key not in self.fits:
            with isolated(self.plan.sources[job.method].set_on_import):
                self.fits[key] = self._counted_fit(job)
        return self.fits[key]

    def _counted_fit(self, job: Job) -> _FitCost:
        source = self.source(job.method)
        method = source.build(source.options(job.settings.budget, job.overrides))
        family = (source.submission and source.submission.ablation_of) or job.method
        data = self._training_data(job, bool(method.supervised))
        try:
            trainings = list(self.costs.of_trainings(method, data, job.ways, family))
            cache_bytes = method.cached_bytes(data) or sum(each.weight_bytes for each in trainings)
        except NotApplicable as error:
            return _FitCost(method, family, None, why_not_applicable=str(error))
        except Exception as error:  # a step that reads a value cannot run on tensors that have none
            note(f"The work and GPU memory of {job.method} cannot be estimated: {error}")
            return _FitCost(method, family, None)
        is_declared = type(method).trainings is not Method.trainings
        return _FitCost(method, family, trainings if is_declared else None, cache_bytes)

    def _training_data(self, job: Job, labelled: bool) -> TrainingData:
        """On the meta device. Noise stands in for a data set that is not here."""
        suite = job.suites[0]
        if suite.train_data not in self.plan.absent:
            return training_data(job.open_store(suite.train_data), suite, job.settings.split, META, labelled)
        key = suite.train_data, suite.data == suite.train_data
        if key not in self.data:
            self.data[key] = StandIn.of(suite.train_data).noise(META, suite.data == suite.train_data)
        return self.data[key]


def _requests_left(job: Job, method: EpisodeMethod, files: list[ResultFile]) -> tuple[int, int]:
    """Count the calls that no journal has, and their images."""
    requests = images = 0
    # Suites that share their `val` episodes share a journal.
    for file in {file.journal.path: file for file in files}.values():
        queries = job.ways * (job.settings.queries or file.suite.queries)
        answers = file.journal.answers((job.settings.episode_count(file.suite), queries), job.ways)
        for _, places in calls_left(method, answers):
            requests += 1
            images += job.ways * file.shots + places.stop - places.start
    return requests, images
