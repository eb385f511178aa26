"""The leaderboard: the chosen views of the chosen results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name

from fewdiv.methods.submission import Submission

from ..reading.sources import Sources
from ..rows.entries import Entry, build_entries
from ..rows.selection import Selection, require
from .catalog import DEFAULT_VIEWS, VIEWS
from .reported import published, with_published_rows
from .tables import Chosen, Table


@dataclass(frozen=True)
class Board:
    tables: list[Table]
    entries: list[Entry]
    notes: list[str]
    views: Sequence[str]
    selection: Selection
    submissions: Mapping[str, Submission]


def build_board(
    sources: Sources,
    views: Sequence[str] = DEFAULT_VIEWS,
    selection: Selection | None = None,
    with_reported: bool = False,
) -> Board:
    """Make the tables of some views. `with_reported` adds the DRESS paper's rows to the measured ones."""
    require("view", views, [*VIEWS, "all"])
    if "all" in views:
        views = list(VIEWS)
    selection = selection or Selection()
    entries, left_out = build_entries(sources, selection.has_result)
    notes = list(map(str, left_out))
    selection.require_known(entries, {number.method for number in published()})
    notes += _hidden_revisions(entries, selection)
    entries = selection.apply(entries)
    chosen = Chosen(entries, sources, selection, views)

    makers = {name: f"{__package__}.{view.maker}" for name, view in VIEWS.items() if name in views}
    by_view: dict[str, list[Table]] = {name: resolve_name(maker)(chosen) for name, maker in makers.items()}
    if with_reported:
        rankings = by_view.keys() & {"accuracy", "ablations"}
        for name in rankings:
            by_view[name] = [with_published_rows(table, chosen) for table in by_view[name]]
        if not any("reported" in table.sections for name in rankings for table in by_view[name]):
            notes.append("No reported number belongs in these tables. `--view reported` shows them all.")
    measured = [tables for name, tables in by_view.items() if name != "reported"]
    if not measured:
        notes = []
    elif not any(measured):
        why = f" with {'; '.join(selection.filters)}." if selection.filters else ". `fewdiv eval` makes some."
        notes.append(f"There are no measured results to show{why}")
    tables = [table for of_view in by_view.values() for table in of_view]
    return Board(tables, entries, notes, views, selection, sources.submissions)


def _hidden_revisions(entries: Sequence[Entry], selection: Selection) -> list[str]:
    """Name the user's rows that are hidden because of their revision, so that they do not seem lost."""
    own = [entry for entry in replace(selection, all_revisions=True).apply(entries) if entry.is_own]
    shown = {entry.label for entry in selection.apply(entries)}
    hidden = dict.fromkeys(entry.label for entry in own if entry.label not in shown)
    return [f"--all-revisions also shows your results of {label}." for label in hidden]
