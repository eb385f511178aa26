"""Tables as text: for a terminal, in GitHub's Markdown, and as unrounded records in JSON or CSV."""

import csv
import io
import json
import re
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from fewdiv.files import inert_cell

from ..views.tables import TRACKS, Cell, Column, Row, Table
from .latex import to_latex

_NOTE_WIDTH = 110

LEADERBOARD_FORMAT = 1

_ROW_FIELDS = "track", "transductive", "rank"
_CELL_FIELDS = "value", "margin", "margin_episodes", "covers", "seeds", "status", "bold"
_SETTING_FIELDS = "suite", "suite_version", "budget", "split", "ways", "shots", "partial", "data_fingerprint"
_CSV_COLUMNS = (
    *(
        "view",
        "table",
        "method",
        "column",
        *_CELL_FIELDS,
        *_ROW_FIELDS,
        *_SETTING_FIELDS,
        "format",
        "revision",
    ),
    *("fitted_elsewhere", "factors", "margin_shown", "uncertain", "unanswered_percent", "low", "high"),
)
# All that the paper's numbers share with the measured ones of their column.
_REPORTED_FACTS = "suite", "split", "ways", "shots"


def to_terminal(tables: Sequence[Table], styled: bool = False) -> str:
    """Lay tables out as text. Only `styled` text, for a terminal, is wrapped and has real bold."""
    width = shutil.get_terminal_size().columns if styled else 10_000
    text = io.StringIO()
    console = Console(file=text, width=width, force_terminal=styled)
    for table in tables:
        legend = " ".join(table.legend(bold="Starred"))
        console.print(Text(table.title, style="bold"), _grid(table, width))
        console.print(Text(textwrap.fill(legend, min(width, _NOTE_WIDTH)), style="dim"), end="\n\n")
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def _grid(table: Table, width: int) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    # Figures wrap at their spaces before a name is cut, unless the names take most of the width.
    short_names = max(len(row.label + row.marks) for row in table.rows) < 0.45 * width
    for header in table.headers:
        grid.add_column(Text(header), overflow="fold", no_wrap=short_names and header == table.subject)
    for track, rows in table.sections.items():
        grid.add_row(*table.line("", Text(f"{TRACKS[track]}:", style="italic"), [], ""))
        for row in rows:
            cells = [_terminal_cell(cell) for cell in row.cells]
            grid.add_row(*table.line(row.rank, Text(f" {row.label}{row.marks}"), cells, row.seeds))
    return grid


def _terminal_cell(cell: Cell | None) -> Text:
    if cell is None:
        return Text("–")
    if cell.bold:
        # A star as well, since bold is lost in a pipe.
        return Text(f"{cell.figure}*{cell.marks}", style="bold")
    return Text(cell.figure + cell.marks)


def escape_markdown(text: str) -> str:
    # The second half keeps a name from being made into a link.
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def to_markdown(tables: Sequence[Table]) -> str:
    return "\n".join(map(_markdown_table, tables))


def _markdown_table(table: Table) -> str:
    headers = [escape_markdown(header) for header in table.headers]
    alignments = table.line("--:", ":--", ["--:"] * len(table.columns), "--:")
    lines = [headers, alignments]
    for track, rows in table.sections.items():
        lines.append(table.line("", f"*{TRACKS[track]}*", [""] * len(table.columns), ""))
        for row in rows:
            cells = [_markdown_cell(cell) for cell in row.cells]
            lines.append(table.line(row.rank, escape_markdown(row.label + row.marks), cells, row.seeds))
    grid = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"### {escape_markdown(table.title)}\n\n{grid}\n{escape_markdown(' '.join(table.legend()))}\n"


def _markdown_cell(cell: Cell | None) -> str:
    if cell is None:
        return "–"
    return (f"**{escape_markdown(cell.figure)}**" if cell.bold else escape_markdown(cell.figure)) + cell.marks


def _records(table: Table) -> list[dict]:
    records = []
    for row in table.ordered_rows:
        for column, cell in zip(table.columns, row.cells, strict=True):
            if cell:
                records.append(_record(row, column, cell))
    return records


def _record(row: Row, column: Column, cell: Cell) -> dict:
    record: dict[str, object] = {"method": row.label, "column": column.title}
    record |= {name: getattr(cell, name) for name in _CELL_FIELDS}
    record |= {name: getattr(row, name) for name in _ROW_FIELDS}
    record["transductive"] = row.transductive or column.transductive
    facts = column.facts
    if row.track == "reported":
        facts = {name: facts.get(name) for name in _REPORTED_FACTS}
    record |= {name: facts.get(name) for name in _SETTING_FIELDS}
    factors = ", ".join(name for name, _ in facts.get("factors", ()))
    record["revision"] = row.entry.first.revision if row.entry else None
    record |= {"fitted_elsewhere": row.fitted_elsewhere, "factors": factors or None}
    record |= {"margin_shown": cell.margin_shown, "uncertain": cell.uncertain}
    record["unanswered_percent"] = cell.unanswered
    record["low"], record["high"] = cell.ends or (None, None)
    return record


def to_json(tables: Sequence[Table]) -> str:
    described = [
        {
            "view": table.view,
            "title": table.title,
            "notes": table.legend(),
            "correlation": asdict(table.correlation) if table.correlation else None,
            "cells": _records(table),
        }
        for table in tables
    ]
    return json.dumps({"format": LEADERBOARD_FORMAT, "tables": described}, indent=1) + "\n"


def to_csv(tables: Sequence[Table]) -> str:
    lines = []
    for table in tables:
        for record in _records(table):
            # A title of measured numbers names their budget and data.
            is_guest = record["track"] == "reported" and table.suites
            title = f"Reported. {table.suites}" if is_guest else table.title
            lines.append({"view": table.view, "table": title, **record, "format": LEADERBOARD_FORMAT})
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: inert_cell(value) for name, value in line.items()} for line in lines)
    return text.getvalue()


def render(tables: Sequence[Table], format: str, styled: bool = False) -> str:
    """Write tables in one of the formats of `fewdiv leaderboard`. Only a `table` can be `styled`."""
    writers = {"markdown": to_markdown, "latex": to_latex, "csv": to_csv, "json": to_json}
    return to_terminal(tables, styled) if format == "table" else writers[format](tables)
