"""Tables as plain text: for a terminal or a pipe, and in GitHub's Markdown."""

import io
import re
import shutil
import textwrap
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from ..views.tables import TRACKS, Cell, Table

_NOTE_WIDTH = 110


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


def escape(text: str) -> str:
    # The second half keeps a name from being made into a link.
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def to_markdown(tables: Sequence[Table]) -> str:
    return "\n".join(map(_markdown_table, tables))


def _markdown_table(table: Table) -> str:
    headers = [escape(header) for header in table.headers]
    alignments = table.line("--:", ":--", ["--:"] * len(table.columns), "--:")
    lines = [headers, alignments]
    for track, rows in table.sections.items():
        lines.append(table.line("", f"*{TRACKS[track]}*", [""] * len(table.columns), ""))
        for row in rows:
            cells = [_markdown_cell(cell) for cell in row.cells]
            lines.append(table.line(row.rank, escape(row.label + row.marks), cells, row.seeds))
    grid = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"### {escape(table.title)}\n\n{grid}\n{escape(' '.join(table.legend()))}\n"


def _markdown_cell(cell: Cell | None) -> str:
    if cell is None:
        return "–"
    return (f"**{escape(cell.figure)}**" if cell.bold else escape(cell.figure)) + cell.marks
