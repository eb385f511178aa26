"""Drawing episodes from any partitions, by a key alone. A change here changes released suites."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..counter import distinct, draws, permutation
from ..data.labels import Split
from .labelings import Partitions
from .task import TaskKind

VAL_VERSION = 1


@dataclass(frozen=True)
class EpisodeKey:
    """Names the random numbers of a sequence of episodes."""

    name: str
    version: int
    split: str
    ways: int
    shots: int
    queries: int
    seed: int
    task_kind: TaskKind = "pair"

    @classmethod
    def of(cls, suite: str, version: int, train_data: str, split: Split, *rest: Any, **named: Any) -> Self:
        """A suite's key, given the later fields too. Suites of one kind on one training set share `val`."""
        if split == "val":
            return cls(train_data, VAL_VERSION, split, *rest, **named)
        return cls(suite, version, split, *rest, **named)

    def stream(self, index: int) -> tuple[str | int, ...]:
        """What the counter is asked for one episode. That of the published kind does not name its kind."""
        fields = (self.name, self.version, self.split, self.ways, self.shots, self.queries, self.seed)
        return (*fields, index) if self.task_kind == "pair" else (*fields, self.task_kind, index)

    def query_labels(self, episodes: int) -> np.ndarray:
        """Draw the true labels [episodes, ways * queries]. They need no data, so anyone can rescore."""
        return np.array([self.labels_of(index) for index in range(episodes)])

    def labels_of(self, index: int) -> np.ndarray:
        """The true labels of one episode's queries. Only the published kind has equally many of each."""
        if self.task_kind == "pair":
            return self.order(index, "query") // self.queries
        numbers = draws(self.ways * self.queries, *self.stream(index), "query labels")
        return (numbers % np.uint64(self.ways)).astype(np.int64)

    def order(self, index: int, part: str) -> np.ndarray:
        """The shuffle of one episode's "support" or "query"."""
        images_per_class = self.shots if part == "support" else self.queries
        return permutation(self.ways * images_per_class, *self.stream(index), part)


@dataclass(frozen=True, eq=False)
class Draw:
    """Episodes as arrays of image indices and labels, one row an episode."""

    partition: np.ndarray
    classes: np.ndarray  # the partition's class behind each label
    support: np.ndarray
    support_labels: np.ndarray
    query: np.ndarray
    query_labels: np.ndarray

    @classmethod
    def of(cls, episodes: Iterable[tuple]) -> Self:
        """Stack episodes, each with one row of every field."""
        return cls(*(np.array(column, np.int64) for column in zip(*episodes, strict=True)))


def draw_episodes(partitions: Partitions, key: EpisodeKey, indices: Iterable[int]) -> Draw:
    """Draw for each index a partition, `ways` of its classes in random order, and distinct images.

    The episodes are of the partitions' kind of task. Each class must have `class_size` images.
    """
    key = replace(key, task_kind=partitions.task_kind)
    draw = _balanced_episode if key.task_kind == "pair" else _unbalanced_episode
    return Draw.of(draw(partitions, key, index) for index in indices)


def _balanced_episode(partitions: Partitions, key: EpisodeKey, index: int) -> tuple[Any, ...]:
    """Draw an episode with equally many queries of each class, as one row of each field of `Draw`."""
    ways, shots = key.ways, key.shots
    numbers = draws(1 + ways + ways * (shots + key.queries), *key.stream(index), "images")
    partition, classes = _choose_classes(partitions, numbers[: 1 + ways].tolist())
    image_numbers = numbers[1 + ways :].reshape(ways, -1).tolist()
    images = np.stack([partitions.sample(partition, classes[k], image_numbers[k]) for k in range(ways)])

    support_order, query_order = key.order(index, "support"), key.order(index, "query")
    support = images[:, :shots].ravel()[support_order]
    query = images[:, shots:].ravel()[query_order]
    return partition, classes, support, support_order // shots, query, query_order // key.queries


def _unbalanced_episode(partitions: Partitions, key: EpisodeKey, index: int) -> tuple[Any, ...]:
    """Like `_balanced_episode`, but each query's class is drawn by itself."""
    ways, shots, stream = key.ways, key.shots, key.stream(index)
    partition, classes = _choose_classes(partitions, draws(1 + ways, *stream, "task").tolist())
    query_labels = key.labels_of(index)
    support_order, query_order = key.order(index, "support"), key.order(index, "query")

    support = np.empty((ways, shots), np.int64)
    query = np.empty(len(query_labels), np.int64)
    for label in range(ways):
        places = query_order[query_labels[query_order] == label]
        numbers = draws(shots + len(places), *stream, "images", label).tolist()
        images = partitions.sample(partition, classes[label], numbers)
        support[label] = images[:shots]
        # With more than two ways a small class can draw more queries than it has images, which then repeat.
        query[places] = np.resize(images[shots:], len(places))
    return partition, classes, support.ravel()[support_order], support_order // shots, query, query_labels


def _choose_classes(partitions: Partitions, numbers: list[int]) -> tuple[int, list[int]]:
    partition = partitions.choose(numbers[0])
    return partition, distinct(partitions.classes(partition), numbers[1:])
