"""The 1 - IoU diversity of some tasks, with the two figures that keep it honest."""

from typing import Any, Protocol

import torch

from ..devices.transfer import to_device
from ..tasks.episodes import EpisodeKey, draw_episodes
from ..tasks.partitions import Partitions
from ..toolkit.heads import one_hot, ridge_scores
from .iou import iou_diversity

PAIRS = 30
LEARNABILITY_EPISODES = 300
LEARNABILITY_IMAGE_SIZE = 16
EPISODES_AT_ONCE = 25


class ImageSource(Protocol):
    """What tasks are drawn from: `TrainingData`, or a suite's split."""

    device: torch.device

    def images(self, indices: Any, size: int, /) -> torch.Tensor: ...


def measure(data: ImageSource, partitions: Partitions, key: EpisodeKey, pairs: int = PAIRS) -> dict[str, Any]:
    """The fields of a result's `diversity`."""
    fields: dict[str, Any] = {
        "partitions": len(partitions),
        "score": None,
        "error": None,
        "random_level": None,
    }
    if len(partitions) > 1:
        diversity = iou_diversity(partitions, pairs, key.seed)
        noise = iou_diversity(partitions, pairs, key.seed, shuffled=True)
        fields |= {"score": diversity.score, "error": diversity.error, "random_level": noise.score}
    return fields | {"learnability": learnability(data, partitions, key)}


def learnability(data: ImageSource, partitions: Partitions, key: EpisodeKey) -> float:
    """The query accuracy, in percent, of ridge regression on 16 px pixels. Noise labels score chance."""
    correct = []
    for start in range(0, LEARNABILITY_EPISODES, EPISODES_AT_ONCE):
        episodes = draw_episodes(partitions, key, range(start, start + EPISODES_AT_ONCE))
        support_pixels = data.images(episodes.support, LEARNABILITY_IMAGE_SIZE).flatten(2)
        query_pixels = data.images(episodes.query, LEARNABILITY_IMAGE_SIZE).flatten(2)
        support_labels = to_device(episodes.support_labels, data.device)
        scores = ridge_scores(support_pixels, one_hot(support_labels, key.ways), query_pixels)
        correct.append(scores.argmax(-1).cpu() == torch.from_numpy(episodes.query_labels))
    return 100 * torch.cat(correct).double().mean().item()
