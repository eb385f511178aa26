"""Classes of Gaussian scalars, their episodes, and their true diversity."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

CLASSES, EXAMPLES = 100, 1000
WAYS, SHOTS, QUERIES = 5, 10, 30
DEVIATION, DEVIATION_SPREAD = 1.0, 0.01
HELLINGER_PAIRS = 1_000_000


def draw_gaussians(
    count: int, spread: float, deviation_spread: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations."""
    return random.normal(0, spread, count), np.abs(random.normal(DEVIATION, deviation_spread, count))


def squared_hellinger(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> np.ndarray:
    (mean_a, deviation_a), (mean_b, deviation_b) = first, second
    variance = deviation_a**2 + deviation_b**2
    overlap = np.sqrt(2 * deviation_a * deviation_b / variance)
    return 1 - overlap * np.exp(-((mean_a - mean_b) ** 2) / (4 * variance))


def hellinger_diversity(spread: float, deviation_spread: float = DEVIATION_SPREAD, seed: int = 0) -> float:
    """The mean squared Hellinger distance of two random classes."""
    random = np.random.default_rng(seed)
    pair = (draw_gaussians(HELLINGER_PAIRS, spread, deviation_spread, random) for _ in range(2))
    return float(squared_hellinger(*pair).mean())


@dataclass(frozen=True)
class Episodes:
    """Values are [episodes, examples, 1]; labels, [examples], are the same in every episode."""

    classes: Tensor  # [episodes, ways]
    support: Tensor
    labels: Tensor
    query: Tensor
    answers: Tensor

    def accuracies(self, scores: Tensor) -> np.ndarray:
        return 100 * (scores.argmax(-1) == self.answers).double().mean(1).numpy()


class Classes:
    """One split. Episodes come from torch's global generator."""

    def __init__(self, spread: float, random: np.random.Generator) -> None:
        means, deviations = draw_gaussians(CLASSES, spread, DEVIATION_SPREAD, random)
        values = random.normal(means[:, None], deviations[:, None], (CLASSES, EXAMPLES))
        self.means, self.deviations, self.values = (
            torch.from_numpy(each).float() for each in (means, deviations, values)
        )

    def episodes(self, count: int, classes: Tensor | None = None) -> Episodes:
        if classes is None:
            classes = torch.rand(count, CLASSES).topk(WAYS).indices
        chosen = torch.rand(count, WAYS, EXAMPLES).topk(SHOTS + QUERIES).indices
        support, query = self.values[classes[..., None], chosen].split([SHOTS, QUERIES], -1)
        labels, answers = (torch.arange(WAYS).repeat_interleave(each) for each in (SHOTS, QUERIES))
        return Episodes(classes, support.reshape(count, -1, 1), labels, query.reshape(count, -1, 1), answers)

    def best_scores(self, episodes: Episodes) -> Tensor:
        """Of the Bayes classifier, which knows the true distributions."""
        means, deviations = (each[episodes.classes][:, None] for each in (self.means, self.deviations))
        return torch.distributions.Normal(means, deviations).log_prob(episodes.query)
