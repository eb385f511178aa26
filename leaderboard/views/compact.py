"""The layout of a paper's table: each suite's numbers of shots side by side, and no ranks."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from fewdiv.grouping import grouped

from .tables import Column, Table


def compact_tables(tables: Sequence[Table]) -> list[Table]:
    """Join the tables of accuracy that differ in their shots alone. Bold stays as each of them has it."""
    compact = []
    for alike in grouped(tables, lambda table: (table.view, table.title_but_shots or table.title)).values():
        joined = alike[0] if len(alike) == 1 else _side_by_side(alike)
        compact.append(replace(joined, rows=[replace(row, rank=None) for row in joined.rows]))
    return compact


def _side_by_side(tables: list[Table]) -> Table:
    tables = sorted(tables, key=lambda table: table.facts["shots"])
    # Each column of the new table, as the table that it comes from and its place there.
    origins = [(table, place) for table in tables for place in range(len(table.columns))]
    titles = list(dict.fromkeys(table.columns[place].title for table, place in origins))

    def position(origin: tuple[Table, int]) -> tuple[bool, int]:
        column = origin[0].columns[origin[1]]
        return column.is_mean, titles.index(column.title)

    origins.sort(key=position)
    columns = [_with_shots(table.columns[place]) for table, place in origins]
    cells = {(table.title, row.track, row.label): row.cells for table in tables for row in table.rows}
    rows = []
    for key, (row, *_) in grouped(
        [row for table in tables for row in table.rows], attrgetter("track", "label")
    ).items():
        found = [(cells.get((table.title, *key)), place) for table, place in origins]
        rows.append(replace(row, cells=[of_table[place] if of_table else None for of_table, place in found]))
    notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    return replace(tables[0], title=tables[0].title_but_shots, columns=columns, rows=rows, notes=notes)


def _with_shots(column: Column) -> Column:
    heading = column.heading or (column.title,)
    return column._replace(heading=(*heading, f"{column.facts['shots']}-shot"))
