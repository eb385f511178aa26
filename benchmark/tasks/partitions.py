"""Partitions: ways to give some images a class. Episodes are drawn from them."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.labels import Labels
from ..errors import InputError

MAX_PARTITIONS = 200_000
_MAX_CACHED_ROWS = 32_000_000


class Partitions(Sequence):
    """A sequence of label arrays (-1 for "in no class"), each built only when it is asked for."""

    images: int

    @abstractmethod
    def classes(self, partition: int) -> int:
        """How many classes a partition has."""

    @abstractmethod
    def members(self, partition: int, label: int) -> np.ndarray:
        """The images of one class, ascending."""

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        labels = np.full(self.images, -1, np.int32)
        for label in range(self.classes(chosen)):
            labels[self.members(chosen, label)] = label
        return labels


class LabelPartitions(Partitions):
    """Partitions given as label arrays, such as clusterings.

    Classes under `min_size` are dropped, and so is a partition left with fewer than `ways`.
    """

    def __init__(self, labelings: Iterable[Any], min_size: int = 1, ways: int = 1) -> None:
        self._members: list[list[np.ndarray]] = []
        self.images = 0
        for index, labeling in enumerate(labelings):
            labels = label_array(labeling)
            if index and len(labels) != self.images:
                raise InputError(
                    f"Partition {index} labels {len(labels):,} images and the first {self.images:,}. "
                    "Give every image a label, with -1 for those in no class."
                )
            self.images = len(labels)
            order = np.argsort(labels, kind="stable").astype(np.int32)
            groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
            kept = [rows for rows in groups if len(rows) >= max(min_size, 1) and labels[rows[0]] >= 0]
            if len(kept) >= ways:
                self._members.append(kept)

    def __len__(self) -> int:
        return len(self._members)

    def classes(self, partition: int) -> int:
        return len(self._members[partition])

    def members(self, partition: int, label: int) -> np.ndarray:
        return self._members[partition][label]


def label_array(labeling: Any) -> np.ndarray:
    """One partition, from a list, an array or a tensor on any device."""
    labels = np.asarray(labeling.cpu() if hasattr(labeling, "cpu") else labeling)
    if labels.ndim != 1 or labels.dtype.kind not in "iub":
        raise InputError(
            "A partition is one integer label an image (-1 for none), "
            f"not {labels.dtype} values of shape {labels.shape}."
        )
    return labels.astype(np.int64, copy=False)


class PairTask(NamedTuple):
    """Class k holds the images with level a + k of factor i and level (b + k) mod n_j of factor j."""

    i: int
    j: int
    a: int
    b: int


def count_pair_tasks(levels: Sequence[int], ways: int) -> int:
    total = sum(max(n_i - ways + 1, 0) * n_j for n_i, n_j in itertools.combinations(levels, 2))
    if total > MAX_PARTITIONS:
        raise InputError(
            f"These factors give {total:,} partitions; the limit is {MAX_PARTITIONS:,}. "
            "Leave out a factor with very many levels, or bin it."
        )
    return total


def pair_tasks(levels: Sequence[int], ways: int) -> Iterator[PairTask]:
    """Every task over factors with these numbers of levels. A task's place in this order is its code."""
    count_pair_tasks(levels, ways)  # refuses too many
    return (
        PairTask(i, j, a, b)
        for i, j in itertools.combinations(range(len(levels)), 2)
        for a in range(levels[i] - ways + 1)
        for b in range(levels[j])
    )


class PairPartitions(Partitions):
    """The protocol's partitions over pairs of factors. It holds the factors, not a label array each."""

    def __init__(self, factors: np.ndarray, levels: Sequence[int], min_size: int, ways: int) -> None:
        self.images, self._levels, self._ways = len(factors), list(levels), ways
        self._columns = np.ascontiguousarray(factors.T, dtype=np.min_scalar_type(-max(levels) - 1))
        self._cells: dict[tuple[int, ...], np.ndarray] = {}
        self._cached_rows, self._min_size = 0, min_size
        self.tasks: list[PairTask] = []
        self.codes: list[int] = []
        steps = np.arange(ways)
        by_pair = itertools.groupby(enumerate(pair_tasks(levels, ways)), key=lambda coded: coded[1][:2])
        for (i, j), coded_tasks in by_pair:
            first, second = self._columns[i].astype(np.int64), self._columns[j]
            cells = (first * levels[j] + second)[(first >= 0) & (second >= 0)]
            counts = np.bincount(cells, minlength=levels[i] * levels[j]).reshape(levels[i], levels[j])
            for code, task in coded_tasks:
                if counts[task.a + steps, (task.b + steps) % levels[j]].min() >= min_size:
                    self.tasks.append(task)
                    self.codes.append(code)

    def __len__(self) -> int:
        return len(self.tasks)

    def classes(self, partition: int) -> int:
        return self._ways

    def members(self, partition: int, label: int) -> np.ndarray:
        i, j, a, b = self.tasks[partition]
        cell = i, j, a + label, (b + label) % self._levels[j]
        if cell in self._cells:
            return self._cells[cell]
        rows = np.flatnonzero((self._columns[i] == cell[2]) & (self._columns[j] == cell[3])).astype(np.int32)
        if self._cached_rows < _MAX_CACHED_ROWS:
            self._cells[cell] = rows
            self._cached_rows += len(rows)
        return rows

    def suits(self, min_size: int, ways: int) -> bool:
        """Whether every partition can give an episode of this shape."""
        return self._min_size >= min_size and self._ways >= ways

    def cache_key(self) -> object:
        return self._columns, self._levels, self._ways, self.codes


def attribute_partitions(
    factors: Any, min_size: int = 10, *, ways: int = 2, levels: Sequence[int] | None = None
) -> Partitions:
    """The label partitions of an integer array [images, factors], in which -1 marks a missing label.

    Each pair of factors gives tasks whose classes differ in both. A single factor gives one partition,
    whose classes are its levels. `levels` counts each factor's levels (default: its largest value + 1).
    """
    values = np.asarray(factors)
    if values.ndim != 2 or values.dtype.kind not in "iub" or not values.shape[1]:
        raise InputError(
            f"Factors must be integers of shape [images, factors], not {values.dtype} of shape "
            f"{values.shape}. Code each factor's levels as 0, 1, 2 and so on."
        )
    if values.shape[1] == 1:
        return LabelPartitions([values[:, 0]], min_size, ways)
    if levels is None:
        levels = [int(top) + 1 for top in values.max(axis=0, initial=0)]
    return PairPartitions(values, levels, min_size, ways)


def factor_partitions(
    labels: Labels, rows: np.ndarray, factors: Sequence[str], min_size: int, ways: int = 2
) -> Partitions:
    """`attribute_partitions` of some rows and named factors of a data set."""
    columns = labels.columns(factors)
    levels = [len(labels.factors[column].levels) for column in columns]
    return attribute_partitions(labels.values[rows][:, columns], min_size, ways=ways, levels=levels)
