"""Episodes whose queries come from other groups than their support. A change here changes released suites.

A group is, say, the photographs of one object. A query that shares one with the support can be answered by
recognising the object, whatever the task is about.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..counter import distinct, draws, permutation
from ..data.labels import Labels
from ..errors import InputError
from .drawing import Draw, EpisodeKey
from .labelings import Partitions
from .partitions import class_size

_SUPPORT, _QUERY = 0, 1
_TASKS_TRIED = 200
_TRIES_A_TASK = 20

SHARING_ADVICE = "Adding the data with --shared-groups lifts that rule, and inflates scores."


def groups_to_part(labels: Labels, rows: np.ndarray) -> np.ndarray | None:
    """The group of each of `rows`, if episodes keep them apart. A lone group gives no class away."""
    if labels.groups is None or len(np.unique(labels.groups[rows])) < 2:
        return None
    return labels.groups[rows]


class GroupedTasks:
    """Those tasks of `partitions` whose classes have enough images in one set of groups and in the rest."""

    def __init__(
        self, partitions: Partitions, groups: np.ndarray, ways: int, shots: int, queries: int
    ) -> None:
        self._partitions = partitions
        self._groups = groups
        self._ways = ways
        self._shots = shots
        self._most_queries = class_size(partitions.task_kind, shots, queries) - shots
        self._usable: dict[int, list[int]] = {}

    def __bool__(self) -> bool:
        return any(map(self._has_task, range(len(self._partitions))))

    def count(self) -> int:
        usable = map(self._usable_classes, range(len(self._partitions)))
        return sum(math.comb(len(classes), self._ways) for classes in usable)

    def draw(self, key: EpisodeKey, count: int) -> Draw:
        """Like `draw_episodes`, with the same true labels of the queries. There must be a task."""
        query_labels = key.query_labels(count)
        episodes = [self._episode(key.stream(index), query_labels[index]) for index in range(count)]
        return Draw(*(np.array(column, np.int64) for column in zip(*episodes, strict=True)))

    def _episode(self, stream: tuple, query_labels: np.ndarray) -> tuple[Any, ...]:
        """Draw one row of each field of `Draw`. Classes that share groups may need several tries."""
        for task_number in range(_TASKS_TRIED):
            partition, classes = self._task((*stream, "grouped task", task_number))
            for attempt in range(_TRIES_A_TASK):
                image_stream = *stream, "grouped images", task_number, attempt
                images = self._images(partition, classes, query_labels, image_stream)
                if images is not None:
                    support, query = images
                    order = permutation(len(support), *stream, "support")
                    return partition, classes, support[order], order // self._shots, query, query_labels
        raise InputError(
            "This suite takes queries from other groups than the support, and its groups are too few for "
            f"{self._ways} classes at once. Lower --ways, --shots or --queries. {SHARING_ADVICE}"
        )

    def _task(self, stream: tuple) -> tuple[int, list[int]]:
        """Draw a partition that has a task, and `ways` of its classes."""
        attempt = 0
        while True:
            first, *others = draws(1 + self._ways, *stream, attempt).tolist()
            partition = self._partitions.choose(first)
            if self._has_task(partition):
                usable = self._usable_classes(partition)
                return partition, [usable[place] for place in distinct(len(usable), others)]
            attempt += 1

    def _images(
        self, partition: int, classes: list[int], query_labels: np.ndarray, stream: tuple
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Draw the support, class by class, and the queries. None if a class is left without enough."""
        side_of_group: dict[int, int] = {}
        support: list[int] = []
        query = np.empty(len(query_labels), np.int64)
        for label, of_partition in enumerate(classes):
            places = np.flatnonzero(query_labels == label)
            parts = self._partitions.parts(partition, of_partition)
            # Near misses take turns, and chance decides which goes first.
            turns = permutation(len(parts), *stream, label, "turns")
            turns = np.resize(turns, self._shots + len(places))
            found: list[int] = []
            for turn, part in enumerate(parts):
                wanted = [int((side == turn).sum()) for side in np.split(turns, [self._shots])]
                shuffled = part[permutation(len(part), *stream, label, turn)]
                sides = self._deal(shuffled, wanted, side_of_group)
                if len(sides[_SUPPORT]) < wanted[_SUPPORT]:
                    return None
                # With more than two ways a small class can draw more queries than it has, which then repeat.
                if len(sides[_QUERY]) < min(wanted[_QUERY], self._most_queries):
                    return None
                support += sides[_SUPPORT]
                found += sides[_QUERY]
            order = permutation(len(places), *stream, label, "query")
            query[places[order]] = np.resize(found, len(places))
        return np.array(support), query

    def _deal(self, images: Iterable[int], wanted: list[int], side_of_group: dict[int, int]) -> list[list]:
        """Deal images to support and queries until each has what is `wanted`. A group keeps its side."""
        sides: list[list] = [[], []]
        for image in images:
            support_count, query_count = map(len, sides)
            if [support_count, query_count] == wanted:
                break
            queries_lag = query_count * wanted[_SUPPORT] < support_count * wanted[_QUERY]
            needier = _QUERY if queries_lag or support_count == wanted[_SUPPORT] else _SUPPORT
            side = side_of_group.setdefault(self._groups[image], needier)
            if len(sides[side]) < wanted[side]:
                sides[side].append(image)
        return sides

    def _has_task(self, partition: int) -> bool:
        return len(self._usable_classes(partition)) >= self._ways

    def _usable_classes(self, partition: int) -> list[int]:
        if partition not in self._usable:
            classes = range(self._partitions.classes(partition))
            self._usable[partition] = [label for label in classes if self._is_usable(partition, label)]
        return self._usable[partition]

    def _is_usable(self, partition: int, label: int) -> bool:
        parts = self._partitions.parts(partition, label)
        shots, queries = (math.ceil(count / len(parts)) for count in (self._shots, self._most_queries))
        return all(_can_be_divided(self._groups[part], shots, queries) for part in parts)


def _can_be_divided(groups: np.ndarray, shots: int, queries: int) -> bool:
    """Whether some of the images' `groups` hold `shots` images, and the others `queries`."""
    _, sizes = np.unique(groups, return_counts=True)
    totals = {0}
    for size in np.sort(sizes)[-(shots + queries) :].tolist():  # more groups cannot be needed
        totals |= {total + size for total in totals}
    return any(shots <= total <= len(groups) - queries for total in totals)
