"""MIG and DCI: whether each dimension of some codes holds one factor, and each factor lies in one dimension.

The formulas are those of disentanglement_lib. Codes are [images, dimensions, length], so a dimension may be
a vector. Factors are [images, factors], with -1 for a missing label, and each takes at least two values.
"""

import numpy as np
import torch
from scipy.stats import entropy
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import mutual_info_score

from ..cache.seeding import seeded
from ..progress import track
from ..toolkit.clustering import kmeans
from .records import Dci

BINS = 20
TREES = 10
HELD_OUT_EVERY = 5  # one image in so many measures informativeness


def mig(codes: np.ndarray, factors: np.ndarray) -> float:
    """Average the gap between the two dimensions that say most of a factor, as a share of its entropy."""
    dimensions = [_binned(dimension) for dimension in codes.swapaxes(0, 1)]
    gaps = []
    for factor in factors.T:
        known = factor >= 0
        informations = [mutual_info_score(factor[known], bins[known]) for bins in dimensions]
        # The 0 stands second to a lone dimension.
        best, second = sorted([*informations, 0], reverse=True)[:2]
        gaps.append((best - second) / entropy(np.bincount(factor[known])))
    return float(np.mean(gaps))


def _binned(dimension: np.ndarray) -> np.ndarray:
    """Cut numbers into bins of equal width, or vectors into as many clusters."""
    if dimension.shape[1] == 1:
        edges = np.histogram_bin_edges(dimension.astype(np.float64), BINS)
        return np.digitize(dimension[:, 0], edges[1:-1])
    with seeded(torch.device("cpu"), "mig"):
        return kmeans(torch.from_numpy(dimension), BINS).labels.numpy()


def dci(codes: np.ndarray, factors: np.ndarray) -> Dci:
    """Fit a forest to each factor, and score which dimensions it leans on and how often it is right."""
    # Every split may choose among all numbers. A random few would force it to lean on irrelevant ones.
    forest = ExtraTreesClassifier(TREES, max_features=None, random_state=0)
    importances, accuracies = [], []
    with track("Predicting the factors", factors.shape[1]) as advance:
        for factor in factors.T:
            numbers, levels = codes.reshape(len(codes), -1)[factor >= 0], factor[factor >= 0]
            held_out = np.arange(len(levels)) % HELD_OUT_EVERY == 0
            forest.fit(numbers[~held_out], levels[~held_out])
            importances.append(forest.feature_importances_.reshape(codes.shape[1:]).sum(1))
            accuracies.append(forest.score(numbers[held_out], levels[held_out]))
            advance(1)
    by_factor = np.stack(importances)
    return Dci(
        disentanglement=concentration(by_factor.T),
        completeness=concentration(by_factor),
        informativeness=float(np.mean(accuracies)),
    )


def concentration(importances: np.ndarray) -> float:
    """Score rows from 0 if even to 1 if all in one entry, by their entropy, and weigh them by their sums."""
    rows = importances[importances.sum(1) > 0]
    if len(rows) == 0:
        return 0.0
    spread = entropy(rows, axis=1, base=max(rows.shape[1], 2))
    return float(np.average(1 - spread, weights=rows.sum(1)))
