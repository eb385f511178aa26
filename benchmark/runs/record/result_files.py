"""The file of one of a job's results: finding it if it is still right, and writing it."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...contract.declarations import declarations
from ...contract.images import to_images
from ...contract.options import plain_options
from ...data.store import Store
from ...devices.choice import describe_device
from ...errors import InputError, NewerFormat, RunError
from ...files import safe_name
from ...identity.cache_key import current_keys, remember_reads, stem_of
from ...identity.inputs import library_versions, named_inputs, track_fields
from ...identity.reads import Reads
from ...methods.episode_method import EpisodeMethod
from ...progress import note, warn
from ...results.result import Result, load_result, score_fields
from ...tasks.episodes import EpisodeKey, Episodes
from ...tasks.suites import Suite
from ..fit.fitting import Fit
from ..plan.head_options import without_head
from ..plan.jobs import Job
from ..plan.settings import RunSettings
from ..plan.setup import Setup
from ..predict.journal import Journal
from ..predict.prediction import Predictions


class ResultFile:
    """A result's file. Its name hashes all that decides the result, so no other run takes its place."""

    def __init__(self, job: Job, setup: Setup, suite: Suite, shots: int) -> None:
        self.job, self.setup, self.suite, self.shots = job, setup, suite, shots
        self.store = job.open_store(suite.data_for(job.settings.split))
        self._partial = self.store.info.partial or setup.store.info.partial
        # With the results, so that clearing the cache does not make finished runs run again.
        self._reads_home = job.settings.out / ".index"
        code = setup.stem, setup.head_stem, job.row.code_sha256, job.row.revision
        tasks: tuple = suite.version, suite.test_factors, self.store.content_key
        if job.settings.split == "val":
            tasks += suite.val_factors
        shape = shots, job.settings.queries or suite.queries, job.settings.episode_count(suite)
        self._stem = stem_of(code, plain_options(setup.options), setup.source.has_checkpoints, tasks, shape)
        self._keeps_journal = isinstance(setup.method, EpisodeMethod)

    @property
    def journal(self) -> Journal:
        """Where its answers are written as they come."""
        settings, index = self.job.settings, self._reads_home
        if not self._keeps_journal:
            return Journal(index / "answers" / f"{self._stem[:32]}.jsonl", index, self._stem, settings.fresh)
        # These may have been paid for. So they outlast the cache, and serve any number of episodes.
        suite, job = self.suite, self.job
        shape = job.ways, self.shots, settings.queries or suite.queries
        key = EpisodeKey.of(
            suite.name, suite.version, suite.train_data, settings.split, *shape, job.seed, suite.task_kind
        )
        factors = suite.factors_for(settings.split)
        stem = stem_of(self.setup.stem, key.stream(0), factors, self.store.content_key, to_images)
        name = f"{safe_name(key.name)}-{key.split}-{key.ways}way-{key.shots}shot-seed{key.seed}-{stem[:10]}"
        path = method_folder(settings, job.method) / "answers" / f"{name}.jsonl"
        return Journal(path, index, stem, settings.fresh)

    def stored_path(self) -> Path | None:
        """The file of the last run whose reads are all unchanged."""
        if self.job.settings.fresh:
            return None
        paths = (self._path(key) for key, _ in current_keys(self._reads_home, self._stem, {}))
        # `--fresh` may have found that the method now reads other files.
        return max(filter(Path.exists, paths), key=lambda path: path.stat().st_mtime_ns, default=None)

    def reuse(self, episodes: Episodes) -> Path | None:
        path = self.stored_path()
        if path is None:
            return None
        result = _load_if_intact(path, episodes)
        if result is None:
            warn(f"the result file {path} is damaged; it will be computed again.")
            return None
        # Of several versions of work in progress, the leaderboard shows the one used last.
        with suppress(OSError, RunError):  # the folder may be read-only, or full
            result.model_copy(update={"reused": datetime.now(UTC)}).save(path)
        return path

    def write(self, fit: Fit, episodes: Episodes, predictions: Predictions) -> Path:
        reads = fit.reads | without_head(predictions.reads)
        path = self._path(remember_reads(self._reads_home, self._stem, reads))
        self._result(fit, episodes, predictions, without_head(self.setup.reads) | reads).save(path)
        if self._keeps_journal:
            note(f"The answers are in {self.journal.path}")
        else:
            self.journal.path.unlink(missing_ok=True)
        return path

    def _path(self, key: str) -> Path:
        job = self.job
        return result_path(
            job.settings, job.method, self.suite, self._partial, job.ways, self.shots, job.seed, key
        )

    def _result(self, fit: Fit, episodes: Episodes, predictions: Predictions, reads: Reads) -> Result:
        job, setup, record = self.job, self.setup, fit.record
        declared = declarations(fit.method, job.method)
        declared["supervised"] = bool(setup.method.supervised)  # which decided what `fit` was given
        declared["fitted_elsewhere"] |= setup.source.has_checkpoints
        return Result(
            **episodes.result_fields(),
            **score_fields(predictions.classes, episodes.key),
            **data_fields(self.store, setup.store),
            **track_fields(job.method, declared, reads),
            **job.row.model_dump(),
            method=job.method,
            budget=job.settings.budget,
            handed_in=setup.source.handed_in,
            **predictions.options,
            inputs=named_inputs(reads, setup.source.folder),
            versions=library_versions(setup.source.code.libraries),
            device=describe_device(setup.device),
            threads=torch.get_num_threads(),
            fit_device=record.device,
            fit_threads=record.threads,
            fit_seconds=round(sum(record.bill.values()), 3),
            test_seconds=round(predictions.seconds, 3),
            created=datetime.now(UTC),
            diversity=fit.method.diversity(),
        )


def result_path(
    settings: RunSettings,
    method: str,
    suite: Suite,
    partial: bool,
    ways: int,
    shots: int,
    seed: int,
    key: str,
) -> Path:
    words: list[str] = [settings.budget]
    if settings.split == "val":
        words.append("val")
    if partial:
        words.append("partial")
    words += [f"{ways}way", f"{shots}shot", f"seed{seed}", key[:10]]
    return method_folder(settings, method) / suite.name / f"{'-'.join(words)}.json"


def method_folder(settings: RunSettings, method: str) -> Path:
    return settings.out / safe_name(method, ".+-")


def data_fields(store: Store, train_store: Store) -> dict[str, Any]:
    """The fields of a `Result` that say where its episodes and its training images came from."""
    return {
        "data": store.info.name,
        "data_fingerprint": store.info.fingerprint,
        "train_data": train_store.info.name,
        "train_fingerprint": train_store.info.fingerprint,
        "partial": store.info.partial or train_store.info.partial,
    }


def _load_if_intact(path: Path, episodes: Episodes) -> Result | None:
    try:
        result = load_result(path)
    except NewerFormat:
        raise
    except InputError:
        return None
    rescored = result.episode_accuracies().mean()
    if result.episodes_sha256 == episodes.sha256 and np.isclose(result.accuracy, rescored):
        return result
    return None
