"""Means, intervals and paired tests.

A seed draws both the fit and the episodes, so the seeds' mean scores are independent and hold both
sources of variance. Suites are averaged within a seed first, because they may share that seed's fit.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.05

Covers = Literal["seeds and episodes", "episodes"]


@dataclass(frozen=True)
class Estimate:
    mean: float
    ci95: float | None  # half the interval's width; None with a single episode
    # The same over episodes only. If it is the wider one, the seeds agree more than they can be expected to.
    ci95_episodes: float | None
    covers: Covers
    seeds: int
    p_value: float | None  # two-sided, against a true mean of 0

    @property
    def cautious_ci95(self) -> float:
        """A few seeds can agree by luck, so this is never less than episodes alone leave."""
        return max(self.ci95 or 0, self.ci95_episodes or 0)

    @property
    def differs_from_zero(self) -> bool:
        return self.p_value is not None and self.p_value < LEVEL


def estimate(scores: np.ndarray, over_seeds: bool) -> Estimate:
    """Student's interval and test for the mean of `scores` [seeds, suites, episodes].

    Without `over_seeds`, or with one seed, the fits are taken as given and only episodes vary.
    """
    seeds, suites, episodes = scores.shape
    mean = float(scores.mean())
    error = float(np.sqrt(scores.var(axis=2, ddof=1).mean() / scores.size)) if episodes > 1 else 0
    ci95_episodes, p_value = _student(mean, error, seeds * suites * (episodes - 1))
    if not over_seeds or seeds < 2:
        return Estimate(mean, ci95_episodes, ci95_episodes, "episodes", seeds, p_value)
    between = float(scores.mean(axis=(1, 2)).std(ddof=1)) / seeds**0.5
    # Scores are discrete, so seeds can tie exactly. That is luck, not certainty.
    ci95, p_value = _student(mean, between if between > 1e-9 else error, seeds - 1)
    return Estimate(mean, ci95, ci95_episodes, "seeds and episodes", seeds, p_value)


def _student(mean: float, error: float, freedom: int) -> tuple[float | None, float | None]:
    """Half the interval's width, and the p-value."""
    if not freedom:
        return None, None
    p_value = float(2 * stdtr(freedom, -abs(mean) / error)) if error else float(mean == 0)
    return float(stdtrit(freedom, 1 - LEVEL / 2)) * error, p_value


def effect_size(differences: np.ndarray) -> float | None:
    """Cohen's d for pairs: the mean difference on an episode, in standard deviations of it."""
    spread = float(differences.std(ddof=1)) if differences.size > 1 else 0
    return float(differences.mean()) / spread if spread else None


@dataclass(frozen=True)
class Correlation:
    points: int
    pearson: float
    low: float
    high: float
    spearman: float


def correlate(x: list[float], y: list[float]) -> Correlation | None:
    """With Fisher's 95% interval for Pearson's r. None under three points, or if either is constant."""
    from scipy import stats

    if len(x) < 3 or min(np.ptp(x), np.ptp(y)) < 1e-9:
        return None
    pearson = stats.pearsonr(x, y)
    low, high = pearson.confidence_interval(1 - LEVEL)
    spearman = stats.spearmanr(x, y).statistic
    return Correlation(len(x), float(pearson.statistic), float(low), float(high), float(spearman))
