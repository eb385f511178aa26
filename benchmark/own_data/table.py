"""Label tables, as people save them. Every cell becomes clean text, with "" for an empty one."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ..data.bad_files import explain_damage
from ..data.entries import file_entry
from ..data.finder import existing
from ..data.text import decode
from ..errors import InputError, unknown

UNNAMED = "unnamed column "
_DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 50
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u200b\u200e\u200f\ufeff]")


def clean(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text).translate(_FULL_WIDTH)).split())


def column_key(name: object) -> str:
    return clean(str(name)).lower()


@dataclass(frozen=True)
class LabelTable:
    source: str
    columns: dict[str, list[str]]  # by lower-case name
    numbers: Sequence[int]  # what messages call each row
    unit: str = "row"
    semicolons: bool = False  # a sign that commas in numbers are decimal

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]:,} of {self.source}"

    def find(self, name: str) -> str:
        """The column that a user means by `name`, whatever its case and word separators."""
        if column_key(name) in self.columns:
            return column_key(name)
        for column in self.columns:
            if _loosely(column) == _loosely(name):
                return column
        raise InputError(f"In {self.source}: {unknown('column', name, self.columns)}")

    def take(self, rows: Sequence[int], without: str) -> "LabelTable":
        columns = {
            name: [cells[row] for row in rows] for name, cells in self.columns.items() if name != without
        }
        return LabelTable(
            self.source, columns, [self.numbers[row] for row in rows], self.unit, self.semicolons
        )


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]", "", column_key(name))


def table_of(columns: Any, source: str) -> LabelTable:
    """From a DataFrame, or a mapping of names to sequences."""
    if not hasattr(columns, "items"):
        raise InputError(f"Labels are a DataFrame or a dict of columns, not {type(columns).__name__}.")
    named = [(name, _cells(values, name)) for name, values in (*_index_columns(columns), *columns.items())]
    if len({len(cells) for _, cells in named}) != 1:
        lengths = ", ".join(f"{name} has {len(cells):,}" for name, cells in named) or "there are none"
        raise InputError(f"The columns of {source} need one value an image each, but {lengths}.")
    keys = _keys([name for name, _ in named], source)
    return LabelTable(
        source, {key: cells for key, (_, cells) in zip(keys, named, strict=True)}, range(len(named[0][1]))
    )


def _index_columns(frame: Any) -> list[tuple[object, Any]]:
    """A DataFrame's index, where file names often stand, unless it numbers the rows or repeats a column."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        return []
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    return [
        (level.name or "", level)
        for level in levels
        if (level.name not in frame.columns if level.name else level.dtype.kind not in "iu")
    ]


def _cells(values: Any, name: object) -> list[str]:
    import pandas as pd

    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str | Mapping | Set) or not isinstance(values, Collection):
        raise InputError(f"The column {name!r} must be a sequence with one value an image.")
    return ["" if pd.api.types.is_scalar(value) and pd.isna(value) else clean(str(value)) for value in values]


def _keys(names: Sequence[object], source: object) -> list[str]:
    keys = [column_key(name) or f"{UNNAMED}{place}" for place, name in enumerate(names, start=1)]
    for key, count in Counter(keys).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns called {key!r}. Rename or delete all but one.")
    return keys


def read_table(path: Path | str, expected: Sequence[str]) -> LabelTable:
    """A CSV, TSV or Parquet file. The column names `expected` help to find the header."""
    path = existing(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the label table: a CSV, TSV or Parquet file.")
    content = file_entry(path).read()
    if content.startswith(b"PAR1"):
        import pandas as pd

        with explain_damage(path, ValueError, OSError):
            frame = pd.read_parquet(io.BytesIO(content))
        return table_of(frame, str(path))
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or "\0" in (text := decode(content)).strip(
        "\0"
    ):
        raise InputError(f"{path} is a workbook or other binary file. Save the labels as CSV (UTF-8).")
    return _parse(text, str(path), {_loosely(name) for name in expected})


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str], int]]:
    """The rows that hold anything, each with its first line and the delimiters in its multi-line cells."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    for raw in reader:
        if any(cells := [clean(cell) for cell in raw]):
            quoted = "".join(cell for cell in raw if "\n" in cell)
            yield line, cells, quoted.count(delimiter) - quoted.count(f"{delimiter} ")  # less those of prose
        line = reader.line_num + 1


def _find_header(text: str, expected: set[str]) -> tuple[str, int]:
    """The delimiter and the line that give most expected names; failing those, the first widest row."""
    start = "\n".join(text.split("\n", 500)[:500])[:100_000]
    candidates = [
        (len(expected & set(map(_loosely, cells))), sum(map(bool, cells)), -line, delimiter)
        for delimiter in _DELIMITERS
        for line, cells, _ in islice(_records(start, delimiter), _ROWS_SEARCHED_FOR_HEADER)
    ]
    *_, line, delimiter = max(candidates, key=lambda each: each[:3], default=(0, 0, 0, ","))
    return delimiter, -line


def _parse(text: str, source: str, expected: set[str]) -> LabelTable:
    delimiter, first = _find_header(text, expected)
    try:
        records = [record for record in _records(text, delimiter) if record[0] >= first]
    except csv.Error as error:
        raise InputError(
            f"{source} is not a table ({error}). Look for a quote that is never closed."
        ) from None
    if len(records) < 2:
        raise InputError(f"{source} has no rows of labels. It needs a header, and then one row an image.")
    header = records[0][1]
    width = max(place for place, name in enumerate(header, start=1) if name)
    rows = {}
    for line, cells, quoted_delimiters in records[1:]:
        if quoted_delimiters >= max(width - 1, 1):
            raise InputError(
                f"A quote opens on line {line:,} of {source} and takes in the rows below. Close or delete it."
            )
        is_comment = cells[0].startswith("#") and not any(cells[1:])
        if is_comment or cells[:width] == header[:width]:  # joined files repeat their header
            continue
        if len(cells) < width or any(cells[width:]):
            fix = (
                "Put quotes round cells that hold"
                if len(cells) > width
                else "Is it cut off? Empty cells keep"
            )
            raise InputError(
                f"Line {line:,} of {source} has {len(cells)} cells and its header, on line {first}, has "
                f"{width}. {fix} their {delimiter!r}."
            )
        rows[line] = cells
    keys = _keys(header[:width], source)
    columns = {key: [cells[place] for cells in rows.values()] for place, key in enumerate(keys)}
    return LabelTable(source, columns, list(rows), "line", delimiter == ";")
