"""The kinds of task, and the table that lists them. A change here changes released suites.

Their partitions hold the factors and not a label array each, and look only at the combinations of levels
that occur, so their cost follows the number of images and not the number of levels.
"""

import bisect
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..counter import distinct
from .labelings import LabelPartitions, Partitions
from .task import Combination, PairCodes, Task, factor_pairs

_MAX_CACHED_ROWS = 32_000_000


class FactorPartitions(Partitions):
    """The tasks of one kind over integer `factors` [images, factors], with -1 for a missing label."""

    only_ways: int | None = None  # set if its tasks can have no other number of classes
    fewest_shots = 1
    shots_show = "each class"  # what those are needed for

    def __init__(self, factors: np.ndarray, levels: Sequence[int], min_size: int, ways: int) -> None:
        self.images = len(factors)
        self._levels = list(levels)
        self._min_size = min_size
        self._ways = ways
        self._columns = np.ascontiguousarray(factors.T, dtype=np.min_scalar_type(-max(levels) - 1))
        self._cached: dict[tuple[tuple[int, ...], Combination], np.ndarray] = {}
        self._cached_rows = 0

    @abstractmethod
    def code(self, partition: int, classes: np.ndarray) -> int | list[int]:
        """Give the code of the task that sets these classes of a partition against each other."""

    def restricted(self, min_size: int, ways: int) -> Partitions:
        if self._min_size >= min_size and self._ways >= ways:
            return self
        return type(self)(self._columns.T, self._levels, max(min_size, self._min_size), ways)

    def labelings(self) -> Sequence[np.ndarray]:
        return list(self._columns)

    def cache_key(self) -> object:
        return self.task_kind, self._columns, self._levels, self._min_size, self._ways

    def _combinations(self, i: int, j: int) -> tuple[np.ndarray, np.ndarray]:
        """Count the images of each combination of two factors that occurs, as a * n_j + b and ascending."""
        first, second = self._columns[i].astype(np.int64), self._columns[j]
        labelled = (first >= 0) & (second >= 0)
        return np.unique((first * self._levels[j] + second)[labelled], return_counts=True)

    def _images_with(self, factors: tuple[int, ...], combination: Combination) -> np.ndarray:
        if (factors, combination) in self._cached:
            return self._cached[factors, combination]
        (i, j), (a, b) = factors, combination
        rows = np.flatnonzero((self._columns[i] == a) & (self._columns[j] == b)).astype(np.int32)
        if self._cached_rows < _MAX_CACHED_ROWS:
            self._cached[factors, combination] = rows
            self._cached_rows += len(rows)
        return rows


class PairPartitions(FactorPartitions):
    """The published kind: the classes differ in two factors at once, at neighbouring levels."""

    def __init__(self, factors: np.ndarray, levels: Sequence[int], min_size: int, ways: int) -> None:
        super().__init__(factors, levels, min_size, ways)
        self._numbering = PairCodes(self._levels, ways)
        self._codes: list[int] = []
        for (i, j), first_code in zip(self._numbering.pairs, self._numbering.first_codes, strict=True):
            combinations, sizes = self._combinations(i, j)
            large = combinations[sizes >= min_size]
            # Keep the first classes whose every successor is large too.
            a, b = np.divmod(large, levels[j])
            for k in range(1, ways):
                continues = np.isin((a + k) * levels[j] + (b + k) % levels[j], large)
                a, b = a[continues], b[continues]
            self._codes += (first_code + a * levels[j] + b).tolist()

    def __len__(self) -> int:
        return len(self._codes)

    def classes(self, partition: int) -> int:
        return self._ways

    def members(self, partition: int, label: int) -> np.ndarray:
        task = self._numbering.task(self._codes[partition])
        return self._images_with(task.factors, task.classes[label][0])

    def code(self, partition: int, classes: np.ndarray) -> int:
        return self._codes[partition]

    def restricted(self, min_size: int, ways: int) -> Partitions:
        # The number of ways shapes these tasks, so building them again would give others.
        if ways > self._ways or (ways < self._ways and min_size > self._min_size):
            return Partitions.restricted(self, min_size, ways)
        return super().restricted(min_size, ways)


class DerivedKind(FactorPartitions):
    """A kind of task that every suite has as SUITE-KIND, besides the published one."""

    factor_count: int  # of a task
    summary: str  # ends a suite's description
    meaning: str  # stands beside a table on the site
    explanation: str  # on a suite's page; it may name the number of {ways}

    @staticmethod
    @abstractmethod
    def task(code: list[int]) -> Task:
        """The task that a `code` stands for."""


class SinglePartitions(DerivedKind, LabelPartitions):
    """A partition for each factor, whose classes are its levels."""

    task_kind = "single"
    factor_count = 1
    summary = "one factor at a time"
    meaning = "the classes differ in one factor"
    explanation = "A task takes one tested factor at random, and {ways} of its levels as its classes."

    def __init__(self, factors: np.ndarray, levels: Sequence[int], min_size: int, ways: int) -> None:
        super().__init__(factors, levels, min_size, ways)
        LabelPartitions.__init__(self, self._columns, min_size, ways)

    def code(self, partition: int, classes: np.ndarray) -> list[int]:
        factor = self._places[partition]
        examples = [self.members(partition, label)[0] for label in sorted(classes)]
        return [factor, *self._columns[factor, examples].tolist()]

    @staticmethod
    def task(code: list[int]) -> Task:
        factor, *levels = code
        return Task((factor,), tuple(((level,),) for level in levels))


class _AndTasks(NamedTuple):
    """The tasks of the factors i and j. Arrays go by the combinations that can be a near miss."""

    i: int
    j: int
    a: np.ndarray
    b: np.ndarray
    first_tasks: np.ndarray  # how many tasks have an earlier combination as their target
    total: int

    def code(self, place: int) -> list[int]:
        target = np.searchsorted(self.first_tasks, place, side="right") - 1
        a, b = self.a[target], self.b[target]
        other_a = self.a[(self.b == b) & (self.a != a)]
        other_b = self.b[(self.a == a) & (self.b != b)]
        row, column = divmod(place - self.first_tasks[target], len(other_b))
        return [self.i, self.j, int(a), int(b), int(other_a[row]), int(other_b[column])]


class AndPartitions(DerivedKind):
    """Sets a target (a, b) of two factors, class 0, against its near misses (a, b′) and (a′, b)."""

    task_kind = "and"
    factor_count = 2
    only_ways = 2
    fewest_shots = 2
    shots_show = "both near misses"
    summary = "two factors together"
    meaning = "a class needs two factors at once"
    explanation = (
        "A task takes two tested factors. One class has a chosen level of both. The other class holds its "
        "near misses, which have one of those levels but not the other, so neither factor solves it alone."
    )

    def __init__(self, factors: np.ndarray, levels: Sequence[int], min_size: int, ways: int) -> None:
        super().__init__(factors, levels, min_size, ways)
        pairs = (self._tasks_of(i, j) for i, j in factor_pairs(len(levels)))
        self._pairs = [pair for pair in pairs if pair.total > 0 and ways <= 2]
        totals = (pair.total for pair in self._pairs)
        *self._first_partitions, self._count = itertools.accumulate(totals, initial=0)

    def __len__(self) -> int:
        return self._count

    def classes(self, partition: int) -> int:
        return 2

    def members(self, partition: int, label: int) -> np.ndarray:
        return np.sort(np.concatenate(self.parts(partition, label)))

    def choose(self, number: int) -> int:
        """Pick a task such that each pair of factors is as likely as any other, however many it has."""
        rest, pair = divmod(number, len(self._pairs))
        return self._first_partitions[pair] + rest % self._pairs[pair].total

    def sample(self, partition: int, label: int, numbers: list[int]) -> np.ndarray:
        """Draw images of a class. Near misses take turns, so any run of the images holds both evenly."""
        parts = self.parts(partition, label)
        # The top bit decides which goes first, and so has the odd image.
        if numbers[0] >> 63:
            parts.reverse()
        images = np.empty(len(numbers), np.int32)
        for turn, part in enumerate(parts):
            turns = slice(turn, None, len(parts))
            images[turns] = part[distinct(len(part), numbers[turns])]
        return images

    def code(self, partition: int, classes: np.ndarray | None = None) -> list[int]:
        pair = bisect.bisect_right(self._first_partitions, partition) - 1
        return self._pairs[pair].code(partition - self._first_partitions[pair])

    @staticmethod
    def task(code: list[int]) -> Task:
        i, j, a, b, other_a, other_b = code
        target = ((a, b),)
        near_misses = ((a, other_b), (other_a, b))
        return Task((i, j), (target, near_misses))

    def parts(self, partition: int, label: int) -> list[np.ndarray]:
        """The images of each combination in a class."""
        task = self.task(self.code(partition))
        return [self._images_with(task.factors, combination) for combination in task.classes[label]]

    def _tasks_of(self, i: int, j: int) -> _AndTasks:
        combinations, sizes = self._combinations(i, j)
        # A near miss supplies half of its class.
        usable = 2 * sizes >= self._min_size
        a, b = np.divmod(combinations[usable], self._levels[j])
        choices_of_other_b = np.bincount(a)[a] - 1
        choices_of_other_a = np.bincount(b)[b] - 1
        tasks = np.where(sizes[usable] >= self._min_size, choices_of_other_a * choices_of_other_b, 0)
        return _AndTasks(i, j, a, b, np.cumsum(tasks) - tasks, int(tasks.sum()))


DERIVED_KINDS: dict[str, type[DerivedKind]] = {"single": SinglePartitions, "and": AndPartitions}
KINDS: dict[str, type[FactorPartitions]] = {"pair": PairPartitions, **DERIVED_KINDS}
