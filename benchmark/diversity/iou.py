"""The 1 - IoU diversity score: how little the classes of different partitions overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..counter import distinct, draws, permutation
from ..errors import InputError
from ..tasks.partitions import label_array

MAX_TABLE_CELLS = 100_000_000


@dataclass(frozen=True)
class IouDiversity:
    score: float
    error: float  # the standard error that comes of sampling pairs
    pairs: int


def partition_distance(a: Any, b: Any, *, optimal: bool = False) -> float:
    """1 minus the mean IoU of matched classes. `a` and `b` label the same images, with -1 for no class.

    Each class of `a` in turn takes the best free class of `b`; `optimal` finds the best matching instead.
    """
    overlap = _iou_table(label_array(a), label_array(b))
    if optimal:
        from scipy.optimize import linear_sum_assignment

        total = overlap[linear_sum_assignment(overlap, maximize=True)].sum()
    else:
        total = 0.0
        for row in overlap:
            best = row.argmax()
            if row[best] > 0:
                total += row[best]
                overlap[:, best] = 0
    return float(1 - total / max(overlap.shape))


def _iou_table(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if len(a) != len(b):
        raise InputError(f"Partitions must label the same images; these have {len(a):,} and {len(b):,}.")
    a, b = _from_one(a), _from_one(b)
    rows, columns = int(a.max()) + 1, int(b.max()) + 1
    if rows * columns > MAX_TABLE_CELLS:
        raise InputError(f"{rows - 1:,} by {columns - 1:,} classes are too many to match. Use fewer.")
    a *= columns
    a += b
    table = np.bincount(a, minlength=rows * columns).reshape(rows, columns)
    in_a, in_b = table.sum(1)[1:], table.sum(0)[1:]
    both = table[1:, 1:][in_a > 0][:, in_b > 0]
    return both / (in_a[in_a > 0, None] + in_b[in_b > 0] - both)


def _from_one(labels: np.ndarray) -> np.ndarray:
    """Small labels in the same order, with 0 for no class."""
    if not len(labels) or labels.max() < 0:
        raise InputError("A partition has no class. Label some images with 0 or more.")
    shifted = np.maximum(labels, -1)
    shifted += 1
    if shifted.max() <= 1000:
        return shifted
    return np.unique(np.append(shifted, 0), return_inverse=True)[1][:-1]


def iou_diversity(
    partitions: Sequence[Any],
    pairs: int = 30,
    seed: int = 0,
    *,
    optimal: bool = False,
    shuffled: bool = False,
) -> IouDiversity:
    """The mean distance over random pairs of distinct partitions.

    `shuffled` deals the labels to the images at random: the level of noise with the same class sizes.
    """
    if len(partitions) < 2:
        raise InputError(f"Diversity compares partitions, so it needs two or more, not {len(partitions)}.")
    if pairs < 1:
        raise InputError(f"pairs must be 1 or more, not {pairs}.")
    distances, deal = [], None
    for pair, numbers in enumerate(draws(2 * pairs, "pairs", seed).reshape(pairs, 2).tolist()):
        a, b = (label_array(partitions[index]) for index in distinct(len(partitions), numbers))
        if shuffled:
            # One shuffle, turned by a new offset for each pair, spares sorting the images each time.
            deal = permutation(len(b), "shuffled", seed) if deal is None else deal
            b = b[np.roll(deal, pair)]
        distances.append(partition_distance(a, b, optimal=optimal))
    error = np.std(distances, ddof=1) / pairs**0.5 if pairs > 1 else np.nan
    return IouDiversity(float(np.mean(distances)), float(error), pairs)
