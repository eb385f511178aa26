"""Choosing the results that a report is about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from fewdiv.data.labels import Split
from fewdiv.errors import InputError
from fewdiv.identity.row import last_used
from fewdiv.results.result import BUDGETS, Result
from fewdiv.tasks.suites import custom_suites, group_suites, is_group

from ..compare import find_side, other_rows, precedence
from ..reading.sources import Sources
from ..rows.entries import Entry, build_entries, paired_seeds
from ..rows.selection import Selection
from ..rows.settings import Setting

USUAL_SHOTS = 5


@dataclass(frozen=True)
class Runs:
    """A method's results in one setting, and perhaps another's on the same episodes."""

    entry: Entry
    against: Entry | None
    setting: Setting

    @property
    def entries(self) -> list[Entry]:
        return [self.entry, self.against] if self.against else [self.entry]

    @property
    def seeds(self) -> list[int]:
        if self.against is None:
            return self.entry.counted_seeds([self.setting])
        return paired_seeds(self.entry, self.against, [self.setting])

    @property
    def results(self) -> list[Result]:
        return [self.entry.runs[self.setting][seed] for seed in self.seeds]

    @property
    def against_results(self) -> list[Result]:
        return [self.against.runs[self.setting][seed] for seed in self.seeds] if self.against else []

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def fitted_elsewhere(self) -> list[str]:
        """The methods whose training the benchmark did not see."""
        return [entry.label for entry in self.entries if entry.fitted_elsewhere]

    def at_every_shots(self) -> list["Runs"]:
        """These runs and those that differ in their shots alone, ascending."""
        counts = sorted({setting.shots for setting in self.entry.runs})
        settings = [self.setting._replace(shots=shots) for shots in counts]
        found = [replace(self, setting=setting) for setting in settings if setting in self.entry.runs]
        return [runs for runs in found if runs.seeds]


def choose_runs(
    method: str, against: str | None, sources: Sources, selection: Selection, split: Split
) -> tuple[list[Runs], list[str]]:
    """The runs of each selected suite that has any, and notes on what was passed over."""
    entries, _ = build_entries(sources)
    method_entries, _ = find_side(method, method, entries, sources)
    against_entries = [] if against is None else find_side(against, against, entries, sources)[0]
    selection.require_known([*entries, *method_entries])

    candidates = []
    for entry, other in product(method_entries, [None] if against is None else against_entries):
        for selected in selection.apply([entry]):
            candidates += [Runs(entry, other, setting) for setting in selected.runs if setting.split == split]
    candidates = [runs for runs in candidates if runs.seeds]
    if against is not None and against != method:
        # Two names may stand for the very same files, which say nothing against each other.
        candidates = [runs for runs in candidates if runs.results != runs.against_results]

    missing = f"{method} has no results" if against is None else f"{method} and {against} share no episodes"
    chosen, notes = [], []
    for suite, is_custom in _wanted_suites(selection.suites):
        of_suite = [runs for runs in candidates if runs.setting.suite == suite]
        of_suite = [runs for runs in of_suite if is_custom in (None, runs.setting.is_custom)]
        if not of_suite:
            notes.append(f"{missing} on {suite}.")
            continue
        best = max(of_suite, key=_preference)
        chosen.append(best)
        notes += other_rows(
            best.entries, [*method_entries, *against_entries], [runs.setting for runs in of_suite]
        )
        if budgets := {runs.setting.budget for runs in of_suite} - {best.setting.budget}:
            notes.append(f"{suite} also has results at --budget {', '.join(sorted(budgets))}.")
    if not chosen:
        asked = replace(selection, split=None if split == "test" else split).filters
        fix = "Run `fewdiv eval` with those flags first."
        if against is not None:
            fix = "Run `fewdiv eval` on both alike; `fewdiv compare` says what differs."
        raise InputError(
            f"{missing} with {' '.join(f'--{each}'.replace(', ', ',') for each in asked)}. {fix}"
        )
    for label in dict.fromkeys(label for runs in chosen for label in runs.fitted_elsewhere):
        notes.append(f"{label} was fitted outside fewdiv, so no interval here covers its training.")
    return chosen, list(dict.fromkeys(notes))


def _wanted_suites(names: Sequence[str]) -> list[tuple[str, bool | None]]:
    """Each suite's name, and whether it is the user's. None where results of either will do."""
    custom_names = {suite.name for suite in custom_suites()}
    wanted: dict[str, bool | None] = {}
    for name in names:
        if is_group(name):
            wanted |= {suite.name: False for suite in group_suites(name)}
        else:
            wanted[name] = True if name in custom_names else None
    return list(wanted.items())


def _preference(runs: Runs) -> tuple:
    """Rate how telling some runs are: best is a standard test after much training, then the latest."""
    setting = runs.setting
    results = runs.results + runs.against_results
    return (
        not setting.is_custom,
        precedence(*runs.entries),
        BUDGETS.index(runs.first.budget),
        not setting.shape_changes,
        not setting.partial,
        -abs(setting.shots - USUAL_SHOTS),
        sorted(map(last_used, results), reverse=True),
    )
