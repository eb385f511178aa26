"""The diversity coefficient: the mean distance between Task2Vec embeddings, and its noise floor."""

from typing import Any

import numpy as np

from ..results.statistics import mean_and_ci95

# The published 1e-8 is beside squared gradients of means over 64 examples; ours are for one example.
_EPSILON = 64e-8
RESAMPLES = 2000
_NORMAL_QUANTILE_95 = 1.96


def task2vec_distance(a: Any, b: Any) -> np.ndarray:
    """The cosine distance of a / (a + b) and b / (a + b), along the last axis."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    total = a + b + _EPSILON
    share_a, share_b = a / total, b / total
    lengths = np.linalg.norm(share_a, axis=-1) * np.linalg.norm(share_b, axis=-1)
    cosine = (share_a * share_b).sum(-1) / np.maximum(lengths, np.finfo(float).tiny)
    return np.clip(1 - cosine, 0, 1)


def mean_distance(distances: np.ndarray, seed: int = 0) -> tuple[float, float]:
    """The mean of a symmetric matrix off its diagonal, and half the width of its 95% bootstrap interval.

    Pairs share their tasks, so it is tasks that are resampled. Two copies of one task make no pair.
    """
    tasks = len(distances)
    is_pair = 1 - np.eye(tasks)
    pair_distances = distances * is_pair
    mean = pair_distances.sum() / is_pair.sum()

    # How often each resample draws each task: [resamples, tasks].
    copies = np.random.default_rng(seed).multinomial(tasks, np.full(tasks, 1 / tasks), RESAMPLES)
    distance_sums = ((copies @ pair_distances) * copies).sum(1)
    pair_counts = ((copies @ is_pair) * copies).sum(1)
    has_pairs = pair_counts > 0
    resampled_means = distance_sums[has_pairs] / pair_counts[has_pairs]
    return float(mean), _NORMAL_QUANTILE_95 * float(resampled_means.std(ddof=1))


def coefficient(embeddings: np.ndarray, redrawn: np.ndarray) -> dict[str, Any]:
    """The diversity of `embeddings` [tasks, filters] and its noise floor, each with its 95% interval.

    `redrawn` embeds the first tasks again, from other images of the same classes.
    """
    tasks = len(embeddings)
    below_diagonal = np.zeros((tasks, tasks))
    for task in range(1, tasks):
        below_diagonal[task, :task] = task2vec_distance(embeddings[task], embeddings[:task])
    score, ci95 = mean_distance(below_diagonal + below_diagonal.T)

    between_draws = task2vec_distance(embeddings[: len(redrawn)], redrawn)
    floor, floor_ci95 = mean_and_ci95(between_draws)
    return {"score": score, "ci95": ci95, "floor": floor, "floor_ci95": floor_ci95}
