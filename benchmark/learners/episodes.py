"""The stream of training episodes, and the images or features that they are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..contract.training_data import TrainingData
from ..devices import to_device
from ..tasks.drawing import Draw
from ..tasks.episodes import EpisodeKey, draw_episodes
from ..tasks.partitions import Partitions

SAMPLED_IMAGES = 2000
IMAGES_AT_ONCE = 128


def as_pixels(features: Tensor) -> Tensor:
    """Shape features [N, ...] as images of one pixel, so that a learner's code serves for both."""
    return features.flatten(1)[:, :, None, None]


@dataclass(frozen=True)
class Features:
    """Stands in for `TrainingData`, with a frozen network's features of some of its images."""

    table: Tensor  # [rows, length, 1, 1], on the CPU
    rows: np.ndarray  # ascending, and starting with the first images
    device: torch.device

    def __len__(self) -> int:
        return len(self.rows)

    def images(self, rows: np.ndarray, size: int) -> Tensor:
        return to_device(self.table.numpy()[np.searchsorted(self.rows, rows)], self.device)


@dataclass(frozen=True)
class EpisodeStream(Sequence):
    """The episodes of meta-training: `episodes[step]` is (support, labels, query, query_labels).

    Those are `meta_batch` episodes, on the run's device, for each of `meta_steps` steps. They depend on the
    step alone, so a training that is resumed sees the same ones.
    """

    source: TrainingData | Features
    size: int  # of the images
    partitions: Partitions
    key: EpisodeKey
    steps: int
    batch: int

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: Any) -> Any:
        drawn = self._draw(range(self.steps)[step])
        images = self.source.images(np.concatenate([drawn.support, drawn.query], axis=1), self.size)
        support, query = images.split([drawn.support.shape[1], drawn.query.shape[1]], dim=1)
        labels = to_device(drawn.support_labels, self.source.device)
        query_labels = to_device(drawn.query_labels, self.source.device)
        return support.contiguous(), labels, query.contiguous(), query_labels

    def sample(self) -> Tensor:
        """Give up to 2,000 random training images [N, 3, H, W], for statistics of the data."""
        return self.source.images(self._sampled_rows(), self.size)

    @torch.no_grad()
    def embedded(self, network: nn.Module) -> "EpisodeStream":
        """Give this stream with a frozen network's features in place of images, each computed once."""
        used = [self._sampled_rows()]
        for drawn in map(self._draw, range(self.steps)):
            used += [drawn.support.ravel(), drawn.query.ravel()]
        rows = np.unique(np.concatenate(used))
        batches = np.split(rows, range(IMAGES_AT_ONCE, len(rows), IMAGES_AT_ONCE))
        table = torch.cat([as_pixels(network(self.source.images(batch, self.size))) for batch in batches])
        return replace(self, source=Features(table.cpu(), rows, self.source.device))

    def _sampled_rows(self) -> np.ndarray:
        return np.arange(min(len(self.source), SAMPLED_IMAGES))  # the images' order is random already

    def _draw(self, step: int) -> Draw:
        return draw_episodes(self.partitions, self.key, range(step * self.batch, (step + 1) * self.batch))
