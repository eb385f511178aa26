"""The leaderboard: the chosen views of the chosen results."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from fewdiv.errors import unknown
from fewdiv.results.result import BUDGETS
from fewdiv.tasks.suites import GROUPS, custom_suites, declared_suites, group_suites, is_group

from .entries import Entry, build_entries, with_runs_in
from .ranking import ablation_tables, accuracy_tables
from .reported import reported_correlations, reported_tables
from .settings import Setting
from .sources import Sources
from .tables import Table
from .task2vec import suite_tables
from .views import compute_tables, correlation_tables, diversity_tables

VIEWS = ("accuracy", "ablations", "diversity", "diversity-accuracy", "compute", "reported")
DEFAULT_VIEWS = ("accuracy", "ablations", "reported")


@dataclass(frozen=True)
class Selection:
    """An empty field selects everything. `suites` may name groups."""

    suites: Sequence[str] = ()
    budgets: Sequence[str] = ()
    shots: Sequence[int] = ()

    @cached_property
    def _group_members(self) -> set[str]:
        return {suite.name for name in self.suites if is_group(name) for suite in group_suites(name)}

    def has(self, suite: str, shots: int | None, custom: bool = False) -> bool:
        """`shots` is None for a figure that has none. A `custom` suite is in no group, whatever its name."""
        if self.shots and shots is not None and shots not in self.shots:
            return False
        if not self.suites or suite in self.suites:
            return True
        return not custom and suite in self._group_members

    def _keeps(self, setting: Setting) -> bool:
        if self.budgets and setting.budget not in self.budgets:
            return False
        return self.has(setting.suite, setting.shots, setting.is_custom)

    def require_known(self, entries: Sequence[Entry]) -> None:
        with_results = {setting.suite for entry in entries for setting in entry.runs}
        known = {*GROUPS, *declared_suites(), *with_results}
        if not known.issuperset(self.suites):
            _require("suite", self.suites, known | {suite.name for suite in custom_suites()})
        _require("budget", self.budgets, BUDGETS)

    def apply(self, entries: Sequence[Entry]) -> list[Entry]:
        return with_runs_in(entries, self._keeps)


def _require(what: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown(what, name, known)


@dataclass(frozen=True)
class Board:
    tables: list[Table]
    entries: list[Entry]
    notes: list[str]


def build_board(
    sources: Sources, views: Sequence[str] = DEFAULT_VIEWS, selection: Selection | None = None
) -> Board:
    _require("view", views, [*VIEWS, "all"])
    if "all" in views:
        views = VIEWS
    selection = selection or Selection()
    entries, notes = build_entries(sources)
    selection.require_known(entries)
    entries = selection.apply(entries)

    tables = []
    if "accuracy" in views:
        tables += accuracy_tables(entries)
    if "ablations" in views:
        tables += ablation_tables(entries)
    if "diversity" in views:
        tables += diversity_tables(entries, sources.measurements)
        of_suites = [each for each in sources.measurements if each.trainer is None]
        tables += suite_tables([each for each in of_suites if selection.has(each.suite, None)])
    if "diversity-accuracy" in views:
        tables += correlation_tables(entries)
    if "compute" in views:
        tables += compute_tables(entries)
    if not tables and set(views) != {"reported"}:
        notes.append("There are no measured results to show. `fewdiv eval` makes some.")
    if "reported" in views:
        tables += reported_tables(selection.has)
        if "diversity-accuracy" in views:
            tables += reported_correlations(selection.has)
    return Board(tables, entries, notes)
