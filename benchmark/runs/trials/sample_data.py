"""The small data set of `fewdiv check`, made in memory with some of `room`'s factors."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...contract.images import to_images
from ...contract.training_data import TrainingData, training_data
from ...data import room
from ...data.labels import Factor, Labels, Split, grid_labels
from ...data.store import Store, StoreInfo
from ...tasks.episodes import Episodes, suite_episodes
from ...tasks.suites import get_suite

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
def _labels() -> Labels:
    factors = tuple(Factor.numbered(f.name, len(kept)) for f, kept in zip(room.FACTORS, _LEVELS, strict=True))
    return grid_labels("check", factors, TRAIN_IMAGES, TEST_IMAGES)


@cache
def _rendered() -> np.ndarray:
    values = [np.take(kept, column) for kept, column in zip(_LEVELS, _labels().values.T, strict=True)]
    return room.render(np.stack(values, axis=1))


class SampleStore(Store):
    """The sample in a store's shape. `kind` is what methods are told that its images show."""

    def __init__(self, kind: str) -> None:
        self.labels, self._images = _labels(), _rendered()
        self.content_key = f"sample of {kind} images"
        self.info = StoreInfo.model_validate(
            {
                "name": "sample",
                "folder": "",
                "fingerprint": self.content_key,
                "labels_digest": self.labels.digest(),
                "partial": False,
                "kind": kind,
                "concepts": len(_LEVELS),
                "image_size": self._images.shape[1],
                "train_images": TRAIN_IMAGES,
                "test_images": TEST_IMAGES,
                "factors": self.labels.factors,
            }
        )

    def images(self, rows: np.ndarray) -> np.ndarray:
        return self._images[rows]

    def training_pixels(self, split: Split) -> tuple[Any, np.ndarray]:
        return self._images[self.labels.train], self.labels.train


def sample_data(kind: str, labelled: bool) -> TrainingData:
    return training_data(SampleStore(kind), get_suite(SUITE), "test", torch.device("cpu"), labelled)


def sample_episodes(seed: int, count: int, shots: int = 5, queries: int = 5) -> Episodes:
    return suite_episodes(get_suite(SUITE), _labels(), seed=seed, shots=shots, queries=queries, count=count)


def sample_batch(size: int | None, seed: int, count: int, shots: int = 5, queries: int = 5) -> Batch:
    pixels = _rendered()
    drawn = sample_episodes(seed, count, shots, queries)
    support = to_images(torch.from_numpy(pixels[drawn.support]), size)
    query = to_images(torch.from_numpy(pixels[drawn.query]), size)
    return Batch(support, torch.from_numpy(drawn.support_labels), query, torch.from_numpy(drawn.query_labels))
