"""Groups of images, such as the photographs of one person: reading them, and keeping each in one split."""

import math
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..counter import permutation
from ..data.entries import existing, file_entry
from ..data.labels import Factor, Labels
from ..data.store import Store
from ..errors import InputError
from ..progress import note
from ..tasks.episodes import suite_episodes
from ..tasks.suites import custom_suites
from .factors import SPREADSHEET_ERROR, note_merged, plain_id, some, text_factor
from .matching import match_rows
from .table import LabelTable, column_key
from .table_files import read_table

Level = tuple[int, int]  # a column of the tested factors, and one of its levels
Contents = dict[int, Counter[Level]]  # how many images of each level each group has

_ALL_IMAGES: Level = (-1, 0)
_WEIGHT_OF_ALL_IMAGES = 0.01  # so that their share only settles what the levels leave open
_NOTED_DEPARTURE = 0.1  # from the share of the images that was to be held out


def require_filled(table: LabelTable, column: str) -> None:
    for cell, place in zip(table.columns[column], table.places, strict=True):
        if not cell or SPREADSHEET_ERROR.fullmatch(cell):
            raise InputError(f"The split is by '{column}', which is {cell or 'empty'} at {place}. Fill it.")


def group_numbers(table: LabelTable, name: str, keep_case: bool = False, as_text: bool = False) -> np.ndarray:
    """The number of each row's group, going by the column `name`."""
    require_filled(table, name)
    group_of = {cell: cell if as_text else plain_id(cell) for cell in table.columns[name]}
    note_merged(name, group_of, "--as-text")
    factor, groups = text_factor(name, [group_of[cell] for cell in table.columns[name]], keep_case)
    if len(factor.levels) < 2:
        raise InputError(f"'{name}' has one value, so it cannot part training from test. Split by another.")
    return groups


def is_split_by_class(levels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether each level of a factor lies in one group."""
    pairs = {pair for pair in zip(levels.tolist(), groups.tolist(), strict=True) if pair[0] >= 0}
    return len(pairs) == len(dict(pairs))


class Groups(NamedTuple):
    """Each row's group. A split puts each tested level on both sides, as evenly as the groups allow."""

    numbers: np.ndarray
    tested: dict[Factor, np.ndarray]  # each row's level of each tested factor
    kept_apart: bool  # whether an episode's queries come from other groups than its support

    def held_out(self, rows: np.ndarray, fraction: float, split: str) -> np.ndarray:
        """Whether each of `rows` goes to `split`, which takes whole groups and `fraction` of each level.

        Before that, each level keeps one group and has one or two held out, as far as it has that many.
        """
        groups, values = self.numbers[rows], np.stack(list(self.tested.values()), axis=1)[rows]
        numbers = np.unique(groups)
        shuffled = numbers[permutation(len(numbers), "own split", split)].tolist()
        contents: Contents = {group: Counter() for group in shuffled}
        for group, row in zip(groups.tolist(), values.tolist(), strict=True):
            contents[group].update([_ALL_IMAGES, *(level for level in enumerate(row) if level[1] >= 0)])
        groups_with: dict[Level, list[int]] = defaultdict(list)
        for group, content in contents.items():
            for level in content:
                groups_with[level].append(group)
        shared = {level: its for level, its in groups_with.items() if len(its) > 1 or level == _ALL_IMAGES}
        for level in groups_with.keys() - shared.keys():  # it cannot be on both sides
            del contents[groups_with[level][0]][level]

        is_held: dict[int, bool] = {}
        _reserve(is_held, shared, contents, held=1)
        _reserve(is_held, shared, contents, held=2 if self.kept_apart else 1)  # for support and queries
        # The small groups go last, to even out what the large ones leave.
        by_size = sorted(shuffled, key=lambda group: (group not in is_held, -contents[group][_ALL_IMAGES]))
        _balance(is_held, {group: contents[group] for group in by_size}, fraction)

        mask = np.isin(groups, [group for group in is_held if is_held[group]])
        if abs(mask.mean() - fraction) > _NOTED_DEPARTURE:
            note(
                f"The groups are few, so {split} takes {mask.mean():.0%} of the {len(rows):,} images that "
                f"it is drawn from, and not {fraction:.0%}."
            )
        self._note_lacks(split, {key: [is_held[each] for each in its] for key, its in groups_with.items()})
        return mask

    def _note_lacks(self, split: str, is_held: dict[Level, list[bool]]) -> None:
        """Note what the groups do not allow, given whether each group with a level is held out."""
        sides = [
            (f"{factor.name}={name}", is_held[column, level])
            for column, (factor, levels) in enumerate(self.tested.items())
            if not is_split_by_class(levels, self.numbers)
            for level, name in enumerate(factor.levels)
            if (column, level) in is_held
        ]
        if names := [name for name, held in sides if not any(held)]:
            note(f"Too few groups have these levels for {split} to get any: {some(names)}.")
        if names := [name for name, held in sides if all(held)]:
            note(f"Too few groups have these levels for training to get any beside {split}: {some(names)}.")
        if self.kept_apart and sum(is_held[_ALL_IMAGES]) == 1:
            note(f"The {split} split is a single group, so its queries share that with their support.")
        elif self.kept_apart and (names := [name for name, held in sides if sum(held) == 1]):
            note(f"These levels have one group in {split}, and its episodes need two: {some(names)}.")


def _reserve(is_held: dict[int, bool], groups_with: dict[Level, list], contents: Contents, held: int) -> None:
    """Give each level a kept group and `held` held ones. That with the least choice goes first."""
    choices = {level: sum(group not in is_held for group in groups) for level, groups in groups_with.items()}
    while choices:
        level = min(choices, key=choices.__getitem__)
        del choices[level]
        for side, count in ((False, 1), (True, held)):
            lacking = count - sum(is_held.get(group) is side for group in groups_with[level])
            free = [group for group in groups_with[level] if group not in is_held]
            for group in free[: max(lacking, 0)]:
                is_held[group] = side
                for other in contents[group].keys() & choices.keys():
                    choices[other] -= 1


def _balance(is_held: dict[int, bool], contents: Contents, fraction: float) -> None:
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


def describe_sharing(store: Store, split_by: str | None = None, table: Path | None = None) -> str:
    """Say how many test queries share a group with their support.

    Only a suite that keeps groups apart stores them. Otherwise `split_by` is a factor or a column of `table`.
    """
    name, labels = store.info.name, store.labels
    if table and not split_by:
        raise InputError("--labels needs --split-by, to say which of its columns holds the groups.")
    groups = _named_groups(name, labels, split_by, table) if split_by else labels.groups
    if groups is None:
        return f"{name} does not store groups. To name them, give --split-by COLUMN and --labels FILE."
    percents = {}
    for suite in custom_suites():
        if suite.data == name:
            with suppress(InputError):  # it has no task of this kind
                episodes = suite_episodes(suite, labels)
                same_group = groups[episodes.query][:, :, None] == groups[episodes.support][:, None, :]
                percents[suite.name] = 100 * same_group.any(axis=2).mean()
    shares = ", ".join(f"{percent:.1f}% in {suite}" for suite, percent in percents.items())
    source = f"'{split_by}'" if split_by else "its --split-by"
    text = f"Test queries that share a group with their support, at 5 shots and going by {source}: {shares}."
    if labels.groups is None and any(percents.values()):
        text += " That can inflate scores. A suite that is added anew with --split-by keeps groups apart."
    return text


def _named_groups(name: str, labels: Labels, column: str, path: Path | None) -> np.ndarray:
    if path is None:
        for place, factor in enumerate(labels.factors):
            if column_key(factor.name) == column_key(column):
                levels = labels.values[:, place]
                # An image without a label is a group of its own.
                return np.where(levels >= 0, levels, -1 - np.arange(len(levels)))
        raise InputError(f"{name} does not store '{column}'. Give its table as --labels.")

    table = read_table(file_entry(existing(path)), [column])
    column = table.find(column)
    if labels.names is not None:
        images = [file_entry(f"/{file}") for file in labels.names]
        row_of = {image.path: row for row, image in enumerate(match_rows(table, None, images, name).images)}
        table = table.take([row_of[image.path] for image in images if image.path in row_of])
    if len(table) != len(labels.values):
        raise InputError(
            f"{table.source} describes {len(table):,} images, and {name} has "
            f"{len(labels.values):,}. Give the table that it was added with."
        )
    return group_numbers(table, column)
