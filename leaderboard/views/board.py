"""The leaderboard: the chosen views of the chosen results, and their compact layout for a paper."""

from collections.abc import Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import NamedTuple

from fewdiv.grouping import grouped

from ..reading.sources import Sources
from ..rows.entries import Selection, build_entries, require
from .catalog import VIEWS
from .reported import published, with_published_rows
from .tables import Chosen, Table


class Board(NamedTuple):
    chosen: Chosen
    tables: list[Table]
    notes: list[str]


def build_board(
    sources: Sources, views: Sequence[str], selection: Selection, with_reported: bool = False
) -> Board:
    """Make the tables of some views. `with_reported` adds the DRESS paper's rows to the measured ones."""
    require("view", views, [*VIEWS, "all"])
    if "all" in views:
        views = list(VIEWS)
    entries, left_out = build_entries(sources, selection.has_result)
    notes = list(map(str, left_out))
    selection.require_known(entries, {number.method for number in published()})
    chosen = Chosen(selection.apply(entries), sources, selection, views)
    # The user's rows that are hidden because of their revision should not seem lost.
    own = [entry.label for entry in replace(selection, all_revisions=True).apply(entries) if entry.is_own]
    hidden = [label for label in dict.fromkeys(own) if all(label != each.label for each in chosen.entries)]
    notes += [f"--all-revisions also shows your results of {label}." for label in hidden]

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
    return Board(chosen, tables, notes)


def compact_tables(tables: Sequence[Table]) -> list[Table]:
    """Join the tables of accuracy that differ in their shots alone. Bold stays as each of them has it."""
    compact = []
    for alike in grouped(tables, lambda table: (table.view, table.title_but_shots or table.title)).values():
        joined = alike[0] if len(alike) == 1 else _side_by_side(alike)
        compact.append(replace(joined, rows=[replace(row, rank=None) for row in joined.rows]))
    return compact


def _side_by_side(tables: list[Table]) -> Table:
    tables = sorted(tables, key=lambda table: table.facts["shots"])
    # Each column of the new table, after the table that it comes from and its place there.
    origins = [(table, place, column) for table in tables for place, column in enumerate(table.columns)]
    titles = [column.title for _, _, column in origins]
    origins.sort(key=lambda origin: (origin[2].is_mean, titles.index(origin[2].title)))
    columns = [
        column._replace(heading=(*(column.heading or [column.title]), f"{column.facts['shots']}-shot"))
        for _, _, column in origins
    ]
    cells = {(table.title, row.track, row.label): row.cells for table in tables for row in table.rows}
    rows = []
    every_row = [row for table in tables for row in table.rows]
    for key, (row, *_) in grouped(every_row, lambda row: (row.track, row.label)).items():
        found = [(cells.get((table.title, *key)), place) for table, place, _ in origins]
        rows.append(replace(row, cells=[of_table[place] if of_table else None for of_table, place in found]))
    notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    return replace(tables[0], title=tables[0].title_but_shots, columns=columns, rows=rows, notes=notes)
