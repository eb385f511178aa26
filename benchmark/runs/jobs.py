"""A job: one fit, and every result that it serves."""

import traceback
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel

from .. import __version__
from ..contract.options import plain_options
from ..contract.run import stage_key
from ..data.catalog import open_store
from ..data.labels import Split
from ..data.store import Store
from ..devices.choice import choose_device, describe_device
from ..errors import InputError, NewerFormat, NotApplicable, RunError
from ..files import safe_name
from ..methods.registry import MethodSource
from ..progress import note
from ..results.packing import pack
from ..results.result import Budget, Result, episode_accuracies, load_result, mean_and_ci95, task_count
from ..tasks.episodes import Episodes, suite_episodes
from ..tasks.suites import Suite
from .fitting import Setup
from .prediction import predict_episodes

SMOKE_EPISODES = 40


class Job(BaseModel, frozen=True):
    method: str
    address: str | None
    overrides: dict[str, Any]
    budget: Budget
    split: Split
    seed: int
    ways: int
    suites: list[Suite]
    shots: list[int]
    queries: int | None
    episodes: int | None
    device: str
    out: Path
    cache: Path

    @property
    def title(self) -> str:
        return f"{self.method} on {', '.join(suite.name for suite in self.suites)}, seed {self.seed}"

    def setup(self, source: MethodSource, device: torch.device | None = None) -> Setup:
        return Setup(
            source,
            open_store(self.suites[0].train_data),
            self.suites[0],
            budget=self.budget,
            overrides=self.overrides,
            split=self.split,
            ways=self.ways,
            seed=self.seed,
            device=device or choose_device(self.device),
            cache=self.cache,
        )

    def episode_count(self, suite: Suite) -> int:
        if self.episodes is not None:
            return self.episodes
        return SMOKE_EPISODES if self.budget == "smoke" else suite.episodes

    def result_path(self, setup: Setup, suite: Suite, store: Store, shots: int) -> Path:
        """Named by all that decides the result, so that no other run takes its place."""
        queries, count = self.queries or suite.queries, self.episode_count(suite)
        identity = stage_key(setup.key, store.info.fingerprint, suite.version, shots, queries, count)
        marks = ["val"] * (self.split == "val") + ["partial"] * _is_partial(setup, store)
        stem = "-".join(
            [self.budget, *marks, f"{self.ways}way", f"{shots}shot", f"seed{self.seed}", identity[:10]]
        )
        return self.out / safe_name(self.method, ".+-") / suite.name / f"{stem}.json"


class Outcome(BaseModel):
    """How a job ended. The results in `paths` stand even if it failed later."""

    paths: list[Path] = []
    status: Literal["done", "not applicable", "bad input", "failed"] = "done"
    message: str = ""
    trace: str = ""


def run_job(job: Job, source: MethodSource) -> Outcome:
    paths: list[Path] = []
    try:
        setup = job.setup(source.reloaded())
        predictions: dict[str, tuple[np.ndarray, float]] = {}
        for suite in job.suites:
            for shots in job.shots:
                paths.append(_result(job, setup, suite, shots, predictions))
    except InputError as error:
        status: Any = "not applicable" if isinstance(error, NotApplicable) else "bad input"
        return Outcome(paths=paths, status=status, message=str(error))
    except RunError as error:
        return Outcome(paths=paths, status="failed", message=str(error), trace=error.trace)
    except Exception as error:  # no job may stop the others
        trace = "" if isinstance(error, OSError) else traceback.format_exc()
        return Outcome(paths=paths, status="failed", message=f"{type(error).__name__}: {error}", trace=trace)
    return Outcome(paths=paths)


def _result(
    job: Job, setup: Setup, suite: Suite, shots: int, predictions: dict[str, tuple[np.ndarray, float]]
) -> Path:
    store = open_store(suite.data_for(job.split))
    shape = {"shots": shots, "ways": job.ways, "queries": job.queries, "count": job.episode_count(suite)}
    episodes = suite_episodes(suite, store.labels, split=job.split, seed=job.seed, **shape)  # type: ignore[arg-type]
    path = job.result_path(setup, suite, store, shots)
    if _is_finished(path, episodes):
        # Tells the leaderboard that this code is in use again, if an edit came between.
        with suppress(PermissionError):
            path.touch()
    else:
        # Suites on one training set share their `val` episodes.
        if episodes.sha256 not in predictions:
            if not predictions:
                note(f"{job.title} ({job.budget} budget, {setup.device})")
            title = f"Testing {suite.name}, {shots}-shot"
            predictions[episodes.sha256] = predict_episodes(setup, store, job.split, episodes, title)
        _scored(job, setup, suite, store, episodes, *predictions[episodes.sha256]).save(path)
    return path


def _is_finished(path: Path, episodes: Episodes) -> bool:
    if not path.exists():
        return False
    try:
        result = load_result(path)
        rescored = result.episode_accuracies().mean()
        intact = result.episodes_sha256 == episodes.sha256 and bool(np.isclose(result.accuracy, rescored))
    except NewerFormat:
        raise
    except InputError:
        intact = False
    if not intact:
        note(f"Warning: the result file {path} is damaged; it will be computed again.")
    return intact


def _is_partial(setup: Setup, store: Store) -> bool:
    return store.info.partial or setup.store.info.partial


def _scored(
    job: Job,
    setup: Setup,
    suite: Suite,
    store: Store,
    episodes: Episodes,
    predicted: np.ndarray,
    seconds: float,
) -> Result:
    key, method, record = episodes.key, setup.fit.method, setup.fit.record
    accuracy, ci95 = mean_and_ci95(episode_accuracies(predicted, key))
    options, preset = plain_options(setup.options), plain_options(setup.source.options(job.budget))
    external = method.external_data or []
    return Result(
        method=job.method,
        suite=suite.name,
        suite_version=suite.version,
        split=job.split,
        budget=job.budget,
        ways=key.ways,
        shots=key.shots,
        queries=key.queries,
        seed=key.seed,
        episodes=len(episodes),
        accuracy=round(accuracy, 10),
        ci95=ci95 and round(ci95, 10),
        supervised=bool(setup.method.supervised),
        transductive=bool(method.transductive),
        external_data=[external] if isinstance(external, str) else list(external),
        options=options,
        overrides={name: value for name, value in options.items() if value != preset[name]},
        data=store.info.name,
        data_fingerprint=store.info.fingerprint,
        train_data=setup.store.info.name,
        train_fingerprint=setup.store.info.fingerprint,
        partial=_is_partial(setup, store),
        episodes_sha256=episodes.sha256,
        code_sha256=setup.code,
        versions=library_versions(),
        device=describe_device(setup.device),
        threads=torch.get_num_threads(),
        fit_device=record.device,
        fit_threads=record.threads,
        fit_seconds=round(sum(record.bill.values()), 3),
        test_seconds=round(seconds, 3),
        created=datetime.now(UTC),
        diversity=method.diversity(),
        factors=episodes.factor_sizes,
        tasks=pack(episodes.tasks, task_count(episodes.factor_sizes, key.ways)),
        predictions=pack(predicted, key.ways),
    )


def library_versions() -> dict[str, str]:
    ours = {"fewdiv": __version__, "python": python_version(), "torch": str(torch.__version__)}
    return ours | {name: metadata.version(name) for name in ("numpy", "scipy", "pillow")}
