"""Which results a leaderboard, a comparison or a report is about."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from fewdiv.errors import unknown
from fewdiv.grouping import grouped
from fewdiv.identity.row import variant_name
from fewdiv.results.result import BUDGETS, Result
from fewdiv.tasks.suites import GROUPS, custom_suites, declared_suites, group_suites, is_group

from .entries import Entry, with_runs_in
from .settings import Setting


@dataclass(frozen=True)
class Selection:
    """A filter of results, whose empty fields select everything.

    `suites` may name groups, and `methods` single rows.
    """

    suites: Sequence[str] = ()
    budgets: Sequence[str] = ()
    shots: Sequence[int] = ()
    methods: Sequence[str] = ()
    split: str | None = None
    all_revisions: bool = False

    @cached_property
    def _group_members(self) -> set[str]:
        return {suite.name for name in self.suites if is_group(name) for suite in group_suites(name)}

    @property
    def filters(self) -> list[str]:
        """The fields that are set, in words such as `budget long`."""
        chosen: dict[str, Sequence] = {
            "suite": self.suites,
            "budget": self.budgets,
            "shots": self.shots,
            "method": self.methods,
            "split": [self.split] if self.split else [],
        }
        return [f"{name} {', '.join(map(str, values))}" for name, values in chosen.items() if values]

    def has(self, suite: str, shots: int | None, custom: bool = False) -> bool:
        """Whether a suite is selected at these `shots`, which are None for a figure that has none.

        A `custom` suite is in no group, whatever its name.
        """
        if self.shots and shots is not None and shots not in self.shots:
            return False
        if not self.suites or suite in self.suites:
            return True
        return not custom and suite in self._group_members

    def has_method(self, *names: str) -> bool:
        return not self.methods or any(name in self.methods for name in names)

    def has_split(self, split: str) -> bool:
        return self.split is None or split == self.split

    def has_result(self, result: Result) -> bool:
        return self.has_method(result.method, variant_name(result)) and self._has_setting(Setting.of(result))

    def _has_setting(self, setting: Setting) -> bool:
        if self.budgets and setting.budget not in self.budgets:
            return False
        return self.has_split(setting.split) and self.has(setting.suite, setting.shots, setting.is_custom)

    def require_known(self, entries: Sequence[Entry], other_methods: Collection[str] = ()) -> None:
        with_results = {setting.suite for entry in entries for setting in entry.runs}
        known = {*GROUPS, *declared_suites(), *with_results}
        if not known.issuperset(self.suites):
            require("suite", self.suites, known | {suite.name for suite in custom_suites()})
        require("budget", self.budgets, BUDGETS)
        names = {name for entry in entries for name in (*entry.names, entry.first.method)}
        require("method with results", self.methods, {*names, *other_methods})

    def apply(self, entries: Sequence[Entry]) -> list[Entry]:
        """Keep what is selected. A row that a later revision has replaced must be asked for."""
        current = grouped(
            [each for each in entries if not each.is_other_revision], lambda each: each.first.method
        )

        def is_replaced(entry: Entry) -> bool:
            if self.all_revisions or not entry.is_other_revision:
                return False
            # Only submitted results take the place of submitted ones.
            successors = current.get(entry.first.method, [])
            return any(each.is_submitted or not entry.is_submitted for each in successors)

        named = [
            entry
            for entry in entries
            if entry.names & set(self.methods)
            or (self.has_method(entry.first.method) and not is_replaced(entry))
        ]
        return with_runs_in(named, self._has_setting)


def require(what: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown(what, name, known)
