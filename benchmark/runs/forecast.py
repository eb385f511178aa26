"""What a plan has left to do, and roughly how long that takes."""

from dataclasses import dataclass
from statistics import median

import torch

from ..errors import InputError
from ..methods.registry import reloaded
from ..methods.submission import shipped_folder
from ..results.result import Result, load_result
from .jobs import Job
from .planning import Plan
from .result_files import ResultFile

# Orders of magnitude, as (fit, one result), for a method with no earlier result on this kind of device.
GUESSED_SECONDS = {
    "cpu": {"smoke": (5, 1), "quick": (180, 20), "long": (1_500, 40), "paper": (100_000, 120)},
    "cuda": {"smoke": (5, 1), "quick": (60, 5), "long": (300, 5), "paper": (10_000, 20)},
}


@dataclass(frozen=True)
class Forecast:
    job: Job
    fit_cached: bool
    results_cached: int
    results: int
    seconds: float
    guessed: bool  # from the budget alone, not from earlier runs


def forecast(plan: Plan, device_kind: str) -> list[Forecast]:
    earlier = _earlier_results(plan)
    return [_forecast(job, plan, earlier, device_kind) for wave in plan.waves() for job in wave]


def _earlier_results(plan: Plan) -> list[Result]:
    results = []
    folders = {
        folder
        for job in plan.jobs
        for folder in (job.settings.out / job.method, shipped_folder() / job.method)
    }
    for path in (path for folder in folders for path in folder.rglob("*.json")):
        try:
            results.append(load_result(path))
        except InputError:
            continue  # only an estimate depends on it
    return results


def _forecast(job: Job, plan: Plan, earlier: list[Result], device_kind: str) -> Forecast:
    setup = job.setup(reloaded(plan.sources[job.method]), torch.device("cpu"))
    paths = [
        ResultFile(job, setup, suite, shots).stored_path()
        for suite in job.suites
        for shots in job.settings.shots
    ]
    alike = [
        result
        for result in earlier
        if (result.method, result.budget, set(result.overrides))
        == (job.method, job.settings.budget, set(job.overrides))
        and result.fit_device.startswith(device_kind)
    ]
    alike = [result for result in alike if result.train_data == job.suites[0].train_data] or alike
    fit, test = map(float, GUESSED_SECONDS[device_kind][job.settings.budget])
    if alike:
        fit = median(result.fit_seconds for result in alike)
        test = median(result.test_seconds / result.episodes for result in alike) * job.settings.episode_count(
            job.suites[0]
        )
    left = paths.count(None)
    seconds = left * test + (fit if left and not setup.is_cached else 0)
    return Forecast(job, setup.is_cached, len(paths) - left, len(paths), seconds, not alike)
