"""Dividing a user's images into training, val and test."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..counter import permutation
from ..data.labels import MAX_VAL_IMAGES, choose_val
from ..errors import InputError
from ..progress import note
from .factors import is_spreadsheet_error, note_merged, text_factor
from .groups import Groups
from .images import LabelledPictures
from .numbers import MISSING, plain_id
from .table import LabelTable

SPLIT_COLUMN = "split"
_TRAIN = {"train", "training"}
_VAL = {"val", "valid", "validation", "dev", "eval", "evaluation"}
_TEST = {"test", "testing"}
SPLIT_WORDS = _TRAIN | _VAL | _TEST
_WITHHELD = MISSING | {"-1", "-1.0", "[]"}


def usual_splits(names: Collection[str]) -> list[str]:
    """Those of `names` that say train, val or test, provided that they hold train and another."""
    usual = [name for name in names if name.lower() in SPLIT_WORDS]
    words = {name.lower() for name in usual}
    return usual if words & _TRAIN and words - _TRAIN else []


def names_splits(table: LabelTable, column: str) -> bool:
    """Whether a column says train and test (or validation) outright."""
    cells = set(table.columns.get(column, [])) - {""}
    return 0 < len(usual_splits(cells)) == len(cells)


def settle_split(
    images: LabelledPictures, asked: str | None, test_factors: Sequence[str]
) -> tuple[LabelledPictures, str | None]:
    """The images without any unlabelled test split, and the column that decides the split, if one does."""
    table = images.table
    column = _split_column(table, asked)
    if column is None or not names_splits(table, column):
        return images, column
    # `tags.sky` is no column yet, but is labelled where `tags` is.
    tested = [table.get(name) or table.get(name.partition(".")[0]) for name in test_factors]
    rows = _rows_outside_withheld_splits(table, column, [each for each in tested if each])
    if len(rows) < len(table):
        images = images.take(rows)
    if not names_splits(images.table, column):
        return replace(images, table=images.table.without(column)), None
    return images, column


def _split_column(table: LabelTable, asked: str | None) -> str | None:
    """The column that decides the split, if any. One that seems meant to is never passed over in silence."""
    column = table.find(asked) if asked else SPLIT_COLUMN
    _refuse_stray_split(table, column)
    if asked:
        return column
    if column in table.optional_columns:
        note("Images are split at random, not by their folders. To follow those, give `--split-by split`.")
    elif names_splits(table, column):
        return column
    for other, cells in table.columns.items():
        seems_meant = names_splits(table, other) or (other == SPLIT_COLUMN and len(set(cells)) > 1)
        if seems_meant and other not in table.optional_columns:
            note(f"Images are split at random, not by '{other}'. To split by it, give it as --split-by.")
    return None


def _refuse_stray_split(table: LabelTable, column: str) -> None:
    """Refuse a column with train and a stray word, whose train rows might otherwise be tested."""
    cells = table.columns.get(column, [])
    words = {cell.lower() for cell in cells} - {""}
    stray = words - SPLIT_WORDS
    if not stray or not words & _TRAIN:
        return
    # In another column, and among many values, a train may be a vehicle.
    if column == SPLIT_COLUMN or len(words) == 2 or usual_splits(words):
        row = next(row for row, cell in enumerate(cells) if cell.lower() in stray)
        raise InputError(
            f"'{column}' names splits, but {table.places[row]} has {cells[row]!r}. Write train, val or test "
            "in each row, or give --split-by another column."
        )


def _rows_outside_withheld_splits(table: LabelTable, column: str, tested: Sequence[str]) -> list[int]:
    """All rows but those of a test split whose labels are withheld, and of a val split that is no better."""
    words = [cell.lower() for cell in table.columns[column]]
    training_rows = [row for row, word in enumerate(words) if word in _TRAIN]
    left_out: set[str] = set()
    for name, split_words in (("test", _TEST), ("val", _VAL)):
        rows = [row for row, word in enumerate(words) if word in split_words]
        if not rows:
            continue
        withheld = [
            each
            for each in tested
            if _is_unlabelled(table.columns[each], rows)
            and not _is_unlabelled(table.columns[each], training_rows)
        ]
        if len(tested) - len(withheld) >= min(len(tested), 2):  # enough for a task
            if left_out:
                note("The val split is tested in its place.")
            break
        note(
            f"The {name} split of {table.source} has no labels for '{withheld[0]}', so its {len(rows):,} "
            "images are left out."
        )
        left_out |= split_words
    else:
        note("With no labelled split to test on, the training images are split at random.")
    return [row for row, word in enumerate(words) if word not in left_out]


def _is_unlabelled(cells: list[str], rows: list[int]) -> bool:
    """Whether these rows hold nothing, or one placeholder such as -1."""
    values = {cells[row].lower() for row in rows} - {""}
    return len(values) <= 1 and values <= _WITHHELD


def split_rows(
    table: LabelTable, split_by: str | None, test_fraction: float, groups: Groups | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of train, val and test. Unless `split_by` names the splits, `groups` or chance decide."""
    if split_by and names_splits(table, split_by):
        _require_filled(table, split_by)
        words = [cell.lower() for cell in table.columns[split_by]]
        is_test = np.isin(words, list(_TEST if _TEST & set(words) else _VAL))
    elif groups:
        is_test = groups.held_out(np.arange(len(table)), test_fraction, "test")
    else:
        # One row at least is tested, and one is not.
        count = np.clip(math.ceil(test_fraction * len(table) - 0.5), 1, max(len(table) - 1, 1))
        is_test = np.isin(np.arange(len(table)), permutation(len(table), "own split")[:count])
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)

    if groups is None:
        return train, choose_val(train), test
    if len(np.unique(groups.numbers[train])) == 1:
        note("Only one group is left to train on, so val is a fifth of its images.")
        return train, choose_val(train), test
    is_val = groups.held_out(train, min(1 / 5, MAX_VAL_IMAGES / len(train)), "val")
    return train, train[is_val], test


def _require_filled(table: LabelTable, column: str) -> None:
    for cell, place in zip(table.columns[column], table.places, strict=True):
        if not cell or is_spreadsheet_error(cell):
            raise InputError(
                f"The split is by '{column}', which is {cell or 'empty'} at {place}. Fill it in."
            )


def group_numbers(
    table: LabelTable, column: str, keep_case: bool = False, as_text: bool = False
) -> np.ndarray:
    """The number of each row's group."""
    _require_filled(table, column)
    cells = table.columns[column]
    if not as_text:
        group_of = {cell: plain_id(cell) for cell in cells}
        note_merged(column, group_of, "--as-text")
        cells = [group_of[cell] for cell in cells]
    factor, groups = text_factor(table.with_column(column, cells), column, keep_case)
    if len(factor.levels) < 2:
        raise InputError(f"'{column}' has one value, so it cannot part training from test. Split by another.")
    return groups
