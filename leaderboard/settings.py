"""What must be equal for two results to be compared, and what a ranked entry needs."""

from typing import NamedTuple

from fewdiv.results.result import Result
from fewdiv.tasks.suites import Suite, declared_suites

RANKED_SEEDS = {"paper": (0, 1, 2, 3), "long": (0, 1), "quick": (0, 1)}
STANDARD_SHOTS = (5, 10)

GROUP_TITLES = {
    "challenge": "Challenge suites",
    "builtin": "Built-in suites",
    "curated": "Curated suites",
    "faces": "Face suites",
    "extra": "Extra suites",
    "controls": "Control suites",
    "kinds": "Suite",
    "custom": "Custom suite",
}


class Setting(NamedTuple):
    suite: str
    suite_version: int
    budget: str
    split: str
    ways: int
    shots: int
    queries: int
    episodes: int
    data: str
    data_fingerprint: str
    train_data: str
    train_fingerprint: str
    partial: bool

    @classmethod
    def of(cls, result: Result) -> "Setting":
        return cls(*(getattr(result, name) for name in cls._fields))

    @property
    def group(self) -> str:
        return declared_suites()[self.suite].group if self.suite in declared_suites() else "custom"

    @property
    def shape_changes(self) -> dict[str, int]:
        """Where the run departs from its suite's ways, queries and episodes."""
        suite = declared_suites().get(self.suite)
        return {
            name: getattr(self, name)
            for name in ("ways", "queries", "episodes")
            if getattr(self, name) != (getattr(suite, name) if suite else Suite.model_fields[name].default)
        }

    @property
    def why_unranked(self) -> str:
        """Empty if results in this setting can be ranked."""
        if self.budget not in RANKED_SEEDS:
            return f"{self.budget} budget"
        if self.split != "test":
            return f"{self.split} split"
        return ", ".join(f"{value:,} {name}" for name, value in self.shape_changes.items())

    @property
    def conditions(self) -> str:
        """The words of a title that follow the suites."""
        parts = [f"{self.ways}-way {self.shots}-shot", f"{self.budget} budget"]
        parts += [f"{self.split} split"] * (self.split != "test")
        parts += [f"{value:,} {name}" for name, value in self.shape_changes.items() if name != "ways"]
        return ", ".join(parts + ["partial data"] * self.partial)

    @property
    def order(self) -> tuple:
        """Sorts what can be ranked first, then by group, budget, shots and suite."""
        names = list(declared_suites())
        place = names.index(self.suite) if self.suite in names else len(names)
        group = list(GROUP_TITLES).index(self.group)
        return bool(self.why_unranked), group, self.partial, self.budget, self.shots, place, self
