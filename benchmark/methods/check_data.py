"""The small data set that `fewdiv check` fits and predicts on: a corner of `room`, rendered in memory."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..contract.images import to_images
from ..contract.training_data import LabelledData, TrainingData
from ..data import room
from ..data.labels import Factor, Labels, grid_labels
from ..tasks.episodes import suite_episodes
from ..tasks.suites import get_suite

SUITE = "room-object"
TRAIN_IMAGES, TEST_IMAGES = 640, 360
# Of each of the room's factors. Few geometries keep the rendering quick.
_LEVELS = ([0, 2, 4, 6, 8], [1, 3, 5, 7, 9], [0, 1, 3, 5, 7], [0, 7], [0, 2], [2, 12])


class Batch(NamedTuple):
    """The arguments of `predict`, and the classes of the queries."""

    support: Tensor
    labels: Tensor
    query: Tensor
    answers: Tensor

    def with_episode(self, index: int, other: "Batch") -> "Batch":
        """These episodes, but for the one at `index`, which is the other's."""
        mixed = Batch(*(part.clone() for part in self))
        for part, source in zip(mixed, other, strict=True):
            part[index] = source[index]
        return mixed

    def queries(self, chosen: Tensor) -> "Batch":
        """`chosen` is [episodes, queries]."""
        rows = torch.arange(len(chosen)).unsqueeze(1)
        return self._replace(query=self.query[rows, chosen], answers=self.answers[rows, chosen])


@cache
def _sample() -> tuple[Labels, np.ndarray]:
    factors = tuple(Factor.numbered(f.name, len(kept)) for f, kept in zip(room.FACTORS, _LEVELS, strict=True))
    labels = grid_labels("check", factors, TRAIN_IMAGES, TEST_IMAGES)
    values = [np.take(kept, column) for kept, column in zip(_LEVELS, labels.values.T, strict=True)]
    return labels, room.render(np.stack(values, axis=1))


def sample_data(kind: str, labelled: bool) -> TrainingData:
    labels, pixels = _sample()
    levels = {factor.name: len(factor.levels) for factor in labels.factors}
    tested = labels.columns(get_suite(SUITE).test_factors)
    others = [column for column in range(len(levels)) if column not in tested]
    rows = labels.train
    data = LabelledData(pixels[rows], labels.values[rows], levels, tested, others, kind=kind, concepts=6)
    return data if labelled else data.unlabelled()


def sample_batch(size: int | None, seed: int, count: int, shots: int = 5, queries: int = 5) -> Batch:
    labels, pixels = _sample()
    drawn = suite_episodes(get_suite(SUITE), labels, seed=seed, shots=shots, queries=queries, count=count)
    support, query = (
        to_images(torch.from_numpy(pixels[rows]), size) for rows in (drawn.support, drawn.query)
    )
    return Batch(support, torch.from_numpy(drawn.support_labels), query, torch.from_numpy(drawn.query_labels))
