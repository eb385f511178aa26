"""The diversity coefficient: the mean distance between Task2Vec embeddings, and its noise floor."""

from typing import Any

import numpy as np

from ..results.result import mean_and_ci95

# The published 1e-8 is beside squared gradients of means over 64 examples; ours are for one example.
_GUARD = 64e-8
RESAMPLES = 2000


def task2vec_distance(a: Any, b: Any) -> np.ndarray:
    """The cosine distance of a / (a + b) and b / (a + b), along the last axis."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    total = a + b + _GUARD
    a, b = a / total, b / total
    lengths = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    return np.clip(1 - (a * b).sum(-1) / np.maximum(lengths, np.finfo(float).tiny), 0, 1)


def mean_distance(distances: np.ndarray, seed: int = 0) -> tuple[float, float]:
    """Of a symmetric matrix off its diagonal, with half the width of a 95% interval.

    Pairs share their tasks, so it is tasks that are resampled. Two copies of one task make no pair.
    """
    tasks = len(distances)
    apart = 1 - np.eye(tasks)
    counts = np.random.default_rng(seed).multinomial(tasks, np.full(tasks, 1 / tasks), RESAMPLES)
    sums, pairs = (((counts @ each) * counts).sum(1) for each in (distances * apart, apart))
    means = sums[pairs > 0] / pairs[pairs > 0]
    return float((distances * apart).sum() / apart.sum()), 1.96 * float(means.std(ddof=1))


def coefficient(embeddings: np.ndarray, redrawn: np.ndarray) -> dict[str, Any]:
    """`redrawn` embeds the first tasks again, from other draws of their classes."""
    distances = np.zeros((len(embeddings),) * 2)
    for task in range(1, len(embeddings)):
        distances[task, :task] = task2vec_distance(embeddings[task], embeddings[:task])
    score, ci95 = mean_distance(distances + distances.T)
    floor, floor_ci95 = mean_and_ci95(task2vec_distance(embeddings[: len(redrawn)], redrawn))
    return {"score": score, "ci95": ci95, "floor": floor, "floor_ci95": floor_ci95}
