"""The diversity of a method's training tasks, with the two figures that keep it honest."""

from typing import Any, Protocol

import torch

from ..devices.transfer import to_device
from ..tasks.episodes import EpisodeKey, draw_episodes
from ..tasks.partitions import Partitions
from ..toolkit.heads import one_hot, ridge_scores
from .iou import iou_diversity

PAIRS = 30
PROBE_EPISODES, PROBE_BATCH, PROBE_SIZE = 300, 25, 16


class Images(Protocol):
    """What tasks are drawn from: `TrainingData`, or a suite's split."""

    device: torch.device

    def images(self, indices: Any, size: int, /) -> torch.Tensor: ...


def learnability(data: Images, partitions: Partitions, key: EpisodeKey) -> float:
    """The query accuracy, in percent, of ridge regression on 16 px pixels. Noise labels score chance."""
    correct = []
    for start in range(0, PROBE_EPISODES, PROBE_BATCH):
        drawn = draw_episodes(partitions, key, range(start, start + PROBE_BATCH))
        support, query = (data.images(rows, PROBE_SIZE).flatten(2) for rows in (drawn.support, drawn.query))
        scores = ridge_scores(support, one_hot(to_device(drawn.support_labels, data.device), key.ways), query)
        correct.append(scores.argmax(-1).cpu() == torch.from_numpy(drawn.query_labels))
    return 100 * torch.cat(correct).double().mean().item()


def measure(data: Images, partitions: Partitions, key: EpisodeKey, pairs: int = PAIRS) -> dict[str, Any]:
    """The fields of a result's `diversity`."""
    score = error = random_level = None
    if len(partitions) > 1:
        found = iou_diversity(partitions, pairs, key.seed)
        score, error = found.score, found.error
        random_level = iou_diversity(partitions, pairs, key.seed, shuffled=True).score
    scores = {"score": score, "error": error, "random_level": random_level}
    return {"partitions": len(partitions), **scores, "learnability": learnability(data, partitions, key)}
