"""A job: one fit, and every result that it serves. It can be written to a file for another process."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel

from ...cache.entries import Cache, Label
from ...data.catalog import open_store
from ...data.store import Store
from ...devices.choice import choose_device
from ...errors import RunError
from ...identity.fingerprint import Fingerprint
from ...identity.reads import Reads, files_named, path_digest
from ...identity.row import RowKey
from ...methods.heads.head import Head
from ...methods.heads.table import HEADS
from ...methods.source import MethodSource
from ...methods.submission import MANIFEST
from ...progress import logger
from ...tasks.episodes import Episodes, suite_episodes
from ...tasks.suites import Suite
from ..fit.fitting import fit_method
from ..predict.prediction import predict_episodes
from .head_options import head_reads
from .settings import RunSettings
from .setup import Setup


class Snapshot(BaseModel, frozen=True):
    """The files that a method is known to depend on before it runs."""

    code: Reads
    others: Reads

    @classmethod
    def of(cls, source: MethodSource, budget: str, overrides: Mapping[str, Any]) -> "Snapshot":
        manifests = [str(source.submission.folder / MANIFEST)] if source.submission else []
        code = {path: path_digest(path) for path in (*source.files, *harness_code().files, *manifests)}
        options = source.options(budget, overrides)
        named = files_named(vars(options).values()) | {
            path: path_digest(path) for path in head_reads(options)
        }
        return cls(code=code, others=source.read_on_import | named)


class Job(BaseModel, frozen=True):
    method: str
    address: str | None
    overrides: dict[str, Any]
    seed: int
    ways: int
    suites: list[Suite]
    settings: RunSettings
    # As they were when the sweep was planned.
    row: RowKey
    files: Snapshot
    data: dict[str, str]

    @property
    def title(self) -> str:
        return f"{self.method} on {', '.join(suite.name for suite in self.suites)}, seed {self.seed}"

    def setup(self, source: MethodSource, device: torch.device | None = None) -> Setup:
        suite, settings = self.suites[0], self.settings
        label = Label(method=self.method, data=suite.train_data, fresh=settings.fresh)
        return Setup(
            source,
            self.open_store(suite.train_data),
            suite,
            budget=settings.budget,
            overrides=self.overrides,
            split=settings.split,
            ways=self.ways,
            seed=self.seed,
            device=device or choose_device(settings.device),
            cache=Cache(settings.cache, label),
        )

    def episodes(self, suite: Suite, shots: int) -> Episodes:
        return suite_episodes(
            suite,
            self.open_store(suite.data_for(self.settings.split)).labels,
            split=self.settings.split,
            seed=self.seed,
            shots=shots,
            ways=self.ways,
            queries=self.settings.queries,
            count=self.settings.episode_count(suite),
        )

    def open_store(self, name: str) -> Store:
        store = open_store(name)
        if data_version(store) != self.data[name]:
            raise RunError(
                f"The data set {name} has changed since this sweep began. Run the command again to use it "
                "as it is now."
            )
        return store

    def require_unchanged(self, source: MethodSource) -> None:
        """Stop if `source`, as this job has loaded it, is no longer what was planned."""
        now = Snapshot.of(source, self.settings.budget, self.overrides)
        changed = _differences(self.files.others, now.others)
        # An edit to a comment changes no hash, and a global such as the time of day changes no file.
        if row_key(source) != self.row.model_copy(update={"revision_sha256": None}):
            changed += _differences(self.files.code, now.code)
        if changed:
            raise RunError(
                f"{source.name} has changed since this sweep began, in {', '.join(changed)}. Undo the edit, "
                "or run the command again to use it as it is now."
            )

    def skips(self, why_not_applicable: str) -> list[dict[str, str]]:
        """Its suites, as they are listed among those that were not run."""
        reason = f"not applicable: {why_not_applicable}"
        return [{"suite": suite.name, "method": self.method, "reason": reason} for suite in self.suites]

    def announce(self, outcome: "Outcome", jobs: int) -> "Outcome":
        """Show a failure at once, if the sweep has other `jobs` that would keep it waiting."""
        if outcome.is_failure and jobs > 1:
            logger.error("%sFailed: %s: %s", outcome.trace, self.title, outcome.message)
        return outcome


class Outcome(BaseModel):
    """How a job ended. The results in `paths` stand even if it failed later."""

    paths: list[Path] = []
    status: Literal["done", "not applicable", "bad input", "failed"] = "done"
    message: str = ""
    trace: str = ""

    @property
    def is_failure(self) -> bool:
        return self.status in ("bad input", "failed")


@cache
def harness_code() -> Fingerprint:
    """fewdiv's own part in a result, which depends on it as much as on the method."""
    return Fingerprint(Setup, fit_method, predict_episodes, Head, HEADS)


def row_key(source: MethodSource) -> RowKey:
    """The key of `source` as it is loaded, before any trial has shown it to be its revision."""
    return RowKey(revision=source.revision, code_sha256=source.code_sha256)


def data_version(store: Store) -> str:
    """What must not change during a sweep. A user's own set is a suite too, so it has the tested factors."""
    return " ".join([store.content_key, *store.info.test_factors])


def _differences(planned: Reads, found: Reads) -> list[str]:
    # A folder's listing changes with every log that is written into it.
    paths = sorted(path for path in planned.keys() & found.keys() if not path.endswith("/"))
    return [path for path in paths if planned[path] != found[path]]
