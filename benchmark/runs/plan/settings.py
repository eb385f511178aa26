"""The settings of a run: all that `fewdiv eval` is told besides the methods, suites and executor."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...data.labels import Split, parse_split
from ...errors import unknown
from ...home import fits_folder, results_folder
from ...results.result import BUDGETS, Budget
from ...tasks.episodes import check_shape
from ...tasks.suites import Suite
from .arguments import parse_numbers

SMOKE_EPISODES = 40


class RunSettings(BaseModel, frozen=True):
    """See `fewdiv.evaluate` for what each means."""

    budget: Budget
    seeds: list[int]
    shots: list[int]
    ways: int | None = None
    queries: int | None = None
    episodes: int | None = None
    split: Split
    options: dict[str, Any] = {}  # in a job's settings, only those that its method has, as plain values
    device: str
    out: Path
    cache: Path
    download: bool = False
    strict: bool = False
    fresh: str | None  # names this command, if it may reuse only its own work
    scratch: Path | None = None  # in which this command's jobs share the work of undeclared code

    @classmethod
    def parse(cls, **given: Any) -> "RunSettings":
        """From values as people write them. One that is None or is not given has its default."""
        given = {name: value for name, value in given.items() if value is not None}
        if given.setdefault("budget", "quick") not in BUDGETS:
            raise unknown("budget", given["budget"], BUDGETS)
        check_shape(**{name: given[name] for name in ("ways", "queries", "episodes") if name in given})
        given["seeds"] = parse_numbers(given.get("seeds", 0), "seed")
        given["shots"] = parse_numbers(given.get("shots", 5), "shots")
        given["split"] = parse_split(given.get("split", "test"))
        given["device"] = str(given.get("device", "auto"))
        given["out"] = Path(given.get("out") or results_folder()).expanduser().absolute()
        given["cache"] = Path(given.get("cache") or fits_folder()).expanduser().absolute()
        given["fresh"] = uuid.uuid4().hex if given.get("fresh") else None
        return cls(**given)

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a function's `arguments` that are settings, to hand on to `parse`."""
        return {name: value for name, value in arguments.items() if name in cls.model_fields}

    def episode_count(self, suite: Suite) -> int:
        if self.episodes is not None:
            return self.episodes
        return SMOKE_EPISODES if self.budget == "smoke" else suite.episodes
