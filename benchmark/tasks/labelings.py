"""Partitions: ways to give some images a class. Episodes are drawn from them."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..counter import distinct
from ..errors import InputError
from .task import TaskKind


class Partitions(Sequence):
    """A sequence of label arrays (-1 for "in no class"), each built only when it is asked for."""

    images: int
    task_kind: TaskKind = "pair"  # how episodes are drawn; clusters are drawn from as the published kind is

    @abstractmethod
    def classes(self, partition: int) -> int:
        """How many classes a partition has."""

    @abstractmethod
    def members(self, partition: int, label: int) -> np.ndarray:
        """The images of one class, ascending."""

    def parts(self, partition: int, label: int) -> list[np.ndarray]:
        """The images of one class, in the parts that an episode shows evenly."""
        return [self.members(partition, label)]

    def choose(self, number: int) -> int:
        """The partition that a random 64-bit number picks."""
        return number % len(self)

    def sample(self, partition: int, label: int, numbers: list[int]) -> np.ndarray:
        """A distinct image of one class for each random 64-bit number, until the class runs out."""
        members = self.members(partition, label)
        return members[distinct(len(members), numbers[: len(members)])]

    def labelings(self) -> Sequence[np.ndarray]:
        """The label arrays that the tasks are made from. By default, these are the partitions themselves."""
        return self

    def restricted(self, min_size: int, ways: int) -> "Partitions":
        """Leave out the classes under `min_size`, and the partitions left with fewer than `ways`."""
        return LabelPartitions(self, min_size, ways)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[partition] for partition in chosen]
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
        self._places: list[int] = []  # of the partitions that are kept, among `labelings`
        self.images = 0
        for index, labeling in enumerate(labelings):
            labels = label_array(labeling)
            if index > 0 and len(labels) != self.images:
                raise InputError(
                    f"Partition {index} labels {len(labels):,} images and the first {self.images:,}. "
                    "Give every image a label, with -1 for those in no class."
                )
            self.images = len(labels)
            narrow = np.min_scalar_type(-labels.max(initial=0) - 1)  # which NumPy sorts many times faster
            order = np.argsort(np.maximum(labels, -1).astype(narrow), kind="stable").astype(np.int32)
            runs = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
            classes = [run for run in runs if len(run) >= max(min_size, 1) and labels[run[0]] >= 0]
            if len(classes) >= ways:
                self._members.append(classes)
                self._places.append(index)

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
