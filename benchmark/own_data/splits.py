"""Dividing a user's images into training, val and test: as a column says, by group, or at random."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..counter import permutation
from ..data.labels import MAX_VAL_IMAGES, Factor, Split, choose_val
from ..errors import InputError
from ..progress import note
from .factors import MISSING, is_spreadsheet_error, note_merged, plain_id, some, text_factor
from .images import LabelledPictures
from .table import LabelTable

SPLIT_COLUMN = "split"
_TRAIN = {"train", "training"}
_VAL = {"val", "valid", "validation", "dev", "eval", "evaluation"}
_TEST = {"test", "testing"}
SPLIT_WORDS = _TRAIN | _VAL | _TEST
_WITHHELD = MISSING | {"-1", "-1.0", "[]"}

Level = tuple[int, int]  # a column of the tested factors, and one of its levels

_ALL_IMAGES: Level = (-1, 0)
_WEIGHT_OF_ALL_IMAGES = 0.01  # so that their share only settles what the levels leave open
_NOTED_DEPARTURE = 0.1  # from the share of the images that was to be held out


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
    table: LabelTable, split_by: str | None, test_fraction: float, groups: "Groups | None"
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


@dataclass(frozen=True)
class Groups:
    """Each row's group, such as its object or person, and its levels of the tested factors.

    A split by group puts each tested level on both sides, as evenly as the groups allow.
    """

    numbers: np.ndarray
    factors: Sequence[Factor]
    values: np.ndarray  # [rows, factors]
    kept_apart: bool  # whether an episode's queries come from other groups than its support

    @cached_property
    def unseen_factors(self) -> list[Factor]:
        """The tested factors of which each level lies in one group, as when the split is by class."""
        rows = np.arange(len(self.numbers))
        return [factor for factor in self.factors if self._group_counts(factor, rows).max() == 1]

    def held_out(self, rows: np.ndarray, fraction: float, split: Split) -> np.ndarray:
        """Whether each of `rows` goes to `split`. Notes what the groups do not allow."""
        fewest = 2 if self.kept_apart else 1  # one for the support, and one for the queries
        is_held = _held_out(self.numbers[rows], self.values[rows], fraction, fewest, split)
        held, kept = rows[is_held], rows[~is_held]
        if abs(is_held.mean() - fraction) > _NOTED_DEPARTURE:
            note(
                f"The groups are few, so {split} takes {is_held.mean():.0%} of the {len(rows):,} images that "
                f"it is drawn from, and not {fraction:.0%}."
            )
        if levels := self._levels_in(0, held, rows):
            note(f"Too few groups have these levels for {split} to get any: {some(levels)}.")
        if levels := self._levels_in(0, kept, rows):
            note(f"Too few groups have these levels for training to get any beside {split}: {some(levels)}.")
        if self.kept_apart and len(np.unique(self.numbers[held])) == 1:
            note(f"The {split} split is a single group, so its queries share that with their support.")
        elif self.kept_apart and (levels := self._levels_in(1, held, rows)):
            note(f"These levels have one group in {split}, and its episodes need two: {some(levels)}.")
        return is_held

    def _levels_in(self, group_count: int, side: np.ndarray, rows: np.ndarray) -> list[str]:
        """Name the levels of `rows` that exactly so many groups have on one `side`."""
        named = []
        for factor in self.factors:
            if factor not in self.unseen_factors:
                occurs = self._group_counts(factor, rows) > 0
                levels = np.flatnonzero(occurs & (self._group_counts(factor, side) == group_count))
                named += [f"{factor.name}={factor.levels[level]}" for level in levels]
        return named

    def _group_counts(self, factor: Factor, rows: np.ndarray) -> np.ndarray:
        """How many groups have each level of a factor, among `rows`."""
        values = self.values[rows, self.factors.index(factor)]
        pairs = set(zip(values.tolist(), self.numbers[rows].tolist(), strict=True))
        levels = [level for level, _ in pairs if level >= 0]
        return np.bincount(np.array(levels, int), minlength=len(factor.levels))


def _held_out(groups: np.ndarray, values: np.ndarray, fraction: float, fewest: int, key: str) -> np.ndarray:
    """A mask of whole `groups`, with about `fraction` of each level in `values` [rows, factors].

    Before that, each level keeps one group and has `fewest` held out, as far as it has that many.
    """
    contents: dict[int, Counter[Level]] = defaultdict(Counter)
    for group, row in zip(groups.tolist(), values.tolist(), strict=True):
        contents[group].update([_ALL_IMAGES, *(level for level in enumerate(row) if level[1] >= 0)])
    numbers = np.unique(groups)
    shuffled = numbers[permutation(len(numbers), "own split", key)].tolist()

    groups_with: dict[Level, list[int]] = defaultdict(list)
    for group in shuffled:
        for level in contents[group]:
            groups_with[level].append(group)
    for level, its_groups in list(groups_with.items()):
        if len(its_groups) == 1 and level != _ALL_IMAGES:  # it cannot be on both sides
            del contents[its_groups[0]][level], groups_with[level]

    is_held: dict[int, bool] = {}
    _reserve(is_held, groups_with, contents, held_count=1)
    _reserve(is_held, groups_with, contents, held_count=fewest)
    # The small groups go last, to even out what the large ones leave.
    by_size = sorted(shuffled, key=lambda group: (group not in is_held, -contents[group][_ALL_IMAGES]))
    _balance(is_held, {group: contents[group] for group in by_size}, fraction)
    return np.isin(groups, [group for group in is_held if is_held[group]])


def _reserve(
    is_held: dict[int, bool],
    groups_with: dict[Level, list[int]],
    contents: dict[int, Counter[Level]],
    held_count: int,
) -> None:
    """Give each level a kept group and `held_count` held ones. That with the least choice goes first."""
    choices = {level: sum(group not in is_held for group in groups) for level, groups in groups_with.items()}
    while choices:
        level = min(choices, key=choices.__getitem__)
        del choices[level]
        for side, count in ((False, 1), (True, held_count)):
            lacking = count - sum(is_held.get(group) is side for group in groups_with[level])
            free = [group for group in groups_with[level] if group not in is_held]
            for group in free[: max(lacking, 0)]:
                is_held[group] = side
                for other in contents[group].keys() & choices.keys():
                    choices[other] -= 1


def _balance(is_held: dict[int, bool], contents: dict[int, Counter[Level]], fraction: float) -> None:
    """Give each unsettled group, in order, the side that leaves its levels' held shares nearer `fraction`."""
    totals: Counter[Level] = Counter()
    for content in contents.values():
        totals.update(content)
    weights = {level: 1 / total for level, total in totals.items()}
    weights[_ALL_IMAGES] *= _WEIGHT_OF_ALL_IMAGES

    excess: dict[Level, float] = defaultdict(float)  # of held images, among the groups so far
    for group, content in contents.items():
        # The squared excess if the group is held, less that if it is kept.
        cost_of_holding = math.fsum(
            weights[level] * count * (2 * excess[level] + count * (1 - 2 * fraction))
            for level, count in content.items()
        )
        is_held.setdefault(group, cost_of_holding < 0)
        for level, count in content.items():
            excess[level] += count * (is_held[group] - fraction)
