"""A table of labels, wherever it came from. Every cell is clean text, with "" for an empty one."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import InputError, unknown

UNNAMED = "unnamed column "
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u200b\u200e\u200f\ufeff]")


def clean(text: str) -> str:
    """`text` without the differences that a reader cannot see, such as stray spaces and colour codes."""
    text = _INVISIBLE.sub("", text)
    text = text.translate(_FULL_WIDTH)
    text = unicodedata.normalize("NFC", text)
    return " ".join(text.split())


def column_key(name: object) -> str:
    """The name under which a table keeps a column."""
    return clean(str(name)).lower()


def loose_key(name: object) -> str:
    """A column's name without letter case and word separators, for matching what users type."""
    return re.sub(r"[\s_-]", "", column_key(name))


@dataclass(frozen=True)
class LabelTable:
    """Labels as columns of text, with one row an image."""

    source: str
    columns: dict[str, list[str]]  # by `column_key`
    places: Sequence[str]  # what messages call each row, such as "line 7 of labels.csv"
    decimal_commas: bool = False  # whether the file shows signs of them, such as semicolons between cells
    class_columns: Set[str] = frozenset()  # they name classes, even where a name looks like a number
    optional_columns: Set[str] = frozenset()  # they are used only if the user names them

    def __len__(self) -> int:
        return len(self.places)

    def get(self, name: object) -> str | None:
        """The column that a user means by `name`, if there is one."""
        exact = [spelling for spelling in (clean(str(name)), column_key(name)) if spelling in self.columns]
        loose = (column for column in self.columns if loose_key(column) == loose_key(name))
        return exact[0] if exact else next(loose, None)

    def find(self, name: object) -> str:
        """Like `get`, but refuses a name that is no column."""
        column = self.get(name)
        if column is None:
            raise InputError(f"In {self.source}: {unknown('column', str(name), self.columns)}")
        return column

    def take(self, rows: Sequence[int]) -> "LabelTable":
        """These rows alone, in this order."""
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, places=[self.places[row] for row in rows])

    def with_column(self, column: str, cells: list[str]) -> "LabelTable":
        return replace(self, columns=self.columns | {column: cells})

    def without(self, column: str) -> "LabelTable":
        return replace(self, columns={name: cells for name, cells in self.columns.items() if name != column})


def concatenate(tables: Sequence[LabelTable], source: str) -> LabelTable:
    """The rows of all `tables`, which must have the same columns."""
    first = tables[0]
    for table in tables[1:]:
        if differing := set(table.columns) ^ set(first.columns):
            raise InputError(
                f"Only one of {first.source} and {table.source} has a column {min(differing)!r}. Give both "
                "the same columns; cells may be empty."
            )
    columns = {name: [cell for table in tables for cell in table.columns[name]] for name in first.columns}
    places = [place for table in tables for place in table.places]
    return LabelTable(source, columns, places, first.decimal_commas)


def table_of(columns: Any, source: str) -> LabelTable:
    """The table for a DataFrame, or for a mapping of names to sequences."""
    if not hasattr(columns, "items"):
        raise InputError(f"Labels are a DataFrame or a dict of columns, not {type(columns).__name__}.")
    names, cells = [], []
    for name, values in [*_index_columns(columns), *columns.items()]:
        names.append(name)
        cells.append(_cells(values, name))
    if len(set(map(len, cells))) != 1:
        lengths = ", ".join(f"{name} has {len(column):,}" for name, column in zip(names, cells, strict=True))
        raise InputError(
            f"The columns of {source} need one value an image each, but {lengths or 'there are none'}."
        )
    places = [f"row {row:,} of {source}" for row in range(len(cells[0]))]
    return LabelTable(source, dict(zip(column_keys(names, source), cells, strict=True)), places)


def _index_columns(frame: Any) -> list[tuple[object, Any]]:
    """A DataFrame's index, where file names often stand, unless it numbers the rows or repeats a column."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        return []
    columns: list[tuple[object, Any]] = []
    for depth in range(frame.index.nlevels):
        index = frame.index.get_level_values(depth)
        if index.name and index.name not in frame.columns:
            columns.append((index.name, index))
        elif not index.name and index.dtype.kind not in "iu":
            columns.append(("", index))
    return columns


def _cells(values: Any, name: object) -> list[str]:
    import pandas as pd

    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str | Mapping | Set) or not isinstance(values, Collection):
        raise InputError(f"The column {name!r} must be a sequence with one value an image.")
    cells = []
    for value in values:
        if isinstance(value, list | tuple | set | frozenset | np.ndarray):
            cells.append(_list_cell(value))
        elif pd.api.types.is_scalar(value) and pd.isna(value):
            cells.append("")
        else:
            cells.append(clean(str(value)))
    return cells


def _list_cell(items: Any) -> str:
    """A list as `["sky", "sea"]`, which is also how CSV files hold one."""
    if isinstance(items, np.ndarray) and items.ndim == 0:
        return clean(str(items))
    return json.dumps([clean(str(item)) for item in items if item is not None], ensure_ascii=False)


def column_keys(names: Sequence[object], source: str) -> list[str]:
    """The key of each column in a header. Refuses a name that stands twice."""
    keys = [column_key(name) or f"{UNNAMED}{number}" for number, name in enumerate(names, start=1)]
    for key, count in Counter(keys).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns called {key!r}. Rename or delete all but one.")
    return keys
