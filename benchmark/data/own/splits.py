"""Dividing a user's images into training, val and test."""

import numpy as np

from ...counter import permutation
from ...errors import InputError
from ..labels import choose_val
from .factors import text_factor
from .table import Table

SPLIT_COLUMN = "split"
_TRAIN, _VAL, _TEST = {"train", "training"}, {"val", "valid", "validation", "dev"}, {"test", "testing"}


def names_splits(table: Table, column: str) -> bool:
    """Whether a column says train and test (or validation) outright."""
    words = {cell.lower() for cell in table.columns.get(column, [])} - {""}
    return words <= _TRAIN | _VAL | _TEST and bool(words & _TRAIN) and bool(words - _TRAIN)


def split_rows(
    table: Table, column: str | None, fraction: float, keep_case: bool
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
    factor, groups = text_factor(table, column, keep_case)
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
    return train, choose_val(train, None if groups is None else groups[train]), np.flatnonzero(tested)
