"""Dividing a user's images into training, val and test."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..counter import permutation
from ..data.labels import choose_val
from ..errors import InputError
from ..progress import note
from .factors import text_factor
from .table import LabelTable

SPLIT_COLUMN = "split"
_TRAIN, _TEST = {"train", "training"}, {"test", "testing"}
_VAL = {"val", "valid", "validation", "dev", "eval", "evaluation"}
_WORDS = _TRAIN | _VAL | _TEST
_WHOLE_NUMBER = re.compile(r"^0*(\d+?)(?:[.,]0+)?$")


def usual_splits(names: Collection[str]) -> list[str]:
    """Those of `names` that say train, val or test, provided that they hold train and another."""
    usual = [name for name in names if name.lower() in _WORDS]
    words = set(map(str.lower, usual))
    return usual if words & _TRAIN and words - _TRAIN else []


def names_splits(table: LabelTable, column: str) -> bool:
    """Whether a column says train and test (or validation) outright."""
    cells = set(table.columns.get(column, [])) - {""}
    return 0 < len(usual_splits(cells)) == len(cells)


def split_column(table: LabelTable, asked: str | None) -> str | None:
    """The column that decides the split, if any. One that seems meant to is never passed over in silence."""
    column = table.find(asked) if asked else SPLIT_COLUMN
    _refuse_stray_split(table, column)
    if asked or names_splits(table, column):
        return column
    for other, cells in table.columns.items():
        if names_splits(table, other) or (other == SPLIT_COLUMN and len(set(cells)) > 1):
            note(f"Images are split at random, not by '{other}'. To split by it, give it as --split-by.")
    return None


def _refuse_stray_split(table: LabelTable, column: str) -> None:
    """A column with train and a stray word would count as any groups, and its train rows might be tested."""
    cells = table.columns.get(column, [])
    words = set(map(str.lower, cells)) - {""}
    # Elsewhere, and among many values, a train may be a vehicle.
    meant = usual_splits(words) or (words & _TRAIN and (column == SPLIT_COLUMN or len(words) == 2))
    if meant and (stray := words - _WORDS):
        row = next(row for row, cell in enumerate(cells) if cell.lower() in stray)
        raise InputError(
            f"'{column}' names splits, but {table.place(row)} has {cells[row]!r}. Write train, val or test "
            "in each row, or give --split-by another column."
        )


def split_rows(
    table: LabelTable, column: str | None, fraction: float, keep_case: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of train, val and test. Rows that agree in `column` stay together."""
    if not 0 < fraction < 1:
        raise InputError(f"The test fraction must lie between 0 and 1, not {fraction}.")
    if column is None:
        return _divide(_test_groups(np.arange(len(table)), fraction), None)
    if "" in table.columns[column]:
        place = table.place(table.columns[column].index(""))
        raise InputError(f"The split is by '{column}', which is empty at {place}. Fill it in.")
    if names_splits(table, column):
        words = [cell.lower() for cell in table.columns[column]]
        return _divide(np.isin(words, list(_TEST if _TEST & set(words) else _VAL)), None)
    # Spreadsheets and pandas turn 07 into 7 or 7.0, which is still the same person.
    cells = [_WHOLE_NUMBER.sub(r"\1", cell) for cell in table.columns[column]]
    factor, groups = text_factor(replace(table, columns={column: cells}), column, keep_case)
    if len(factor.levels) < 2:
        raise InputError(f"'{column}' has one value, so it cannot part training from test. Split by another.")
    return _divide(_test_groups(groups, fraction), groups)


def _test_groups(groups: np.ndarray, fraction: float) -> np.ndarray:
    """Whether each row is tested: the first groups of a fixed shuffle that come nearest to `fraction`."""
    sizes = np.bincount(groups)
    order = permutation(len(sizes), "own split")
    taken = 1 + np.abs(np.cumsum(sizes[order])[: max(len(sizes) - 1, 1)] - fraction * len(groups)).argmin()
    return np.isin(groups, order[:taken])


def _divide(tested: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    train = np.flatnonzero(~tested)
    if groups is not None and not np.ptp(groups[train]):
        note("Only one group is left to train on, so val is a fifth of its images.")
        groups = None
    return train, choose_val(train, None if groups is None else groups[train]), np.flatnonzero(tested)
