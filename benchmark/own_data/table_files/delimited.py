"""CSV and TSV tables."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...data.text import split_lines
from ...errors import InputError
from ..table import LabelTable, clean
from .grid import GridRow, find_header, grid_table, header_rank, header_width, label_rows

_DELIMITERS = ",;\t|"
_LINES_SAMPLED = 500
_CHARACTERS_SAMPLED = 100_000  # under the csv module's limit for one cell


def read_delimited(text: str, source: str, expected: Sequence[str]) -> LabelTable:
    """The table in `text`, whose header probably holds the names `expected`."""
    lines = split_lines(text)
    # Title rows, comments and commas in cells mislead csv.Sniffer, so the best header picks the delimiter.
    sample = "\n".join(lines[:_LINES_SAMPLED])[:_CHARACTERS_SAMPLED]
    headers = {each: find_header(_grid_rows(sample, each), expected) for each in _DELIMITERS}
    delimiter = max(headers, key=lambda each: header_rank(headers[each], expected))
    header = headers[delimiter]

    try:
        rows = label_rows(_grid_rows("\n".join(lines), delimiter, header, source), header)
    except csv.Error as error:
        raise InputError(
            f"{source} is not a table ({error}). Look for a quote that is never closed."
        ) from None
    _refuse_uneven_rows(rows, header, delimiter, source)
    return replace(grid_table(header, rows, source, "line"), decimal_commas=delimiter == ";")


def _grid_rows(
    text: str, delimiter: str, header: GridRow | None = None, source: str = ""
) -> Iterator[GridRow]:
    """The rows that hold anything. Below `header`, a quote that swallows rows is refused."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for raw_cells in reader:
        if header and line > header.number and _swallows_rows(raw_cells, delimiter, header):
            raise InputError(
                f"A quote opens on line {line:,} of {source} and takes in the rows below. Close or delete it."
            )
        cells = [clean(cell) for cell in raw_cells]
        if any(cells):
            yield GridRow(line, cells)
        line = reader.line_num + 1


def _swallows_rows(raw_cells: list[str], delimiter: str, header: GridRow) -> bool:
    """Whether cells of several lines hold a whole row's delimiters. In prose, a space follows each."""
    quoted = "".join(cell for cell in raw_cells if "\n" in cell)
    if not quoted:
        return False
    delimiters = quoted.count(delimiter) - quoted.count(f"{delimiter} ")
    return delimiters >= max(header_width(header) - 1, 1)


def _refuse_uneven_rows(rows: list[GridRow], header: GridRow, delimiter: str, source: str) -> None:
    width = header_width(header)
    for row in rows:
        if len(row.cells) < width:
            fix = f"Is it cut off? Empty cells keep their {delimiter!r}."
        elif any(row.cells[width:]):
            fix = f"Put quotes round cells that hold a {delimiter!r}."
        else:
            continue
        raise InputError(
            f"Line {row.number:,} of {source} has {len(row.cells)} cells and its header, on line "
            f"{header.number}, has {width}. {fix}"
        )
