"""The leaderboard: the chosen views of the chosen results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fewdiv.errors import unknown
from fewdiv.results.result import BUDGETS
from fewdiv.tasks.suites import GROUPS, custom_suite_names, declared_suites, group_suites

from .entries import Entry, build_entries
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

    def has(self, suite: str, shots: int | None) -> bool:
        members = [each.name for name in self.suites if name in GROUPS for each in group_suites(name)]
        has_suite = not self.suites or suite in (*self.suites, *members)
        return has_suite and (not self.shots or shots is None or shots in self.shots)

    def _keeps(self, setting: Setting) -> bool:
        return self.has(setting.suite, setting.shots) and setting.budget in (self.budgets or BUDGETS)

    def require_known(self, entries: Sequence[Entry]) -> None:
        run = {setting.suite for entry in entries for setting in entry.runs}
        _require("suite", self.suites, [*{*GROUPS, *declared_suites(), *custom_suite_names(), *run}])
        _require("budget", self.budgets, BUDGETS)

    def apply(self, entries: Sequence[Entry]) -> list[Entry]:
        narrowed = [
            replace(
                entry, runs={setting: runs for setting, runs in entry.runs.items() if self._keeps(setting)}
            )
            for entry in entries
        ]
        return [entry for entry in narrowed if entry.runs]


def _require(what: str, names: Sequence[str], known: Sequence[str]) -> None:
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
    views, selection = VIEWS if "all" in views else views, selection or Selection()
    entries, notes = build_entries(sources)
    selection.require_known(entries)
    entries = selection.apply(entries)
    of_suites = [
        each for each in sources.measurements if not each.trainer and selection.has(each.suite, None)
    ]
    makers: dict[str, Callable[[], list[Table]]] = {
        "accuracy": lambda: accuracy_tables(entries),
        "ablations": lambda: ablation_tables(entries),
        "diversity": lambda: diversity_tables(entries, sources.measurements) + suite_tables(of_suites),
        "diversity-accuracy": lambda: correlation_tables(entries),
        "compute": lambda: compute_tables(entries),
    }
    tables = [table for view, make in makers.items() if view in views for table in make()]
    if not tables and set(views) != {"reported"}:
        notes.append("There are no measured results to show. `fewdiv eval` makes some.")
    if "reported" in views:
        tables += reported_tables(selection.has)
        tables += reported_correlations(selection.has) if "diversity-accuracy" in views else []
    return Board(tables, entries, notes)
