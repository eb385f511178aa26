"""Accuracy over parts of the episodes, with intervals."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from fewdiv.results.result import UNANSWERED, Result, row_percents
from fewdiv.results.statistics import episode_ci95, mean_and_ci95
from fewdiv.tasks.codes import TaskCoding

from .episodes import QueryClasses
from .runs import Runs


@dataclass(frozen=True)
class Mean:
    """A mean in points of accuracy, with half the widths of its 95% intervals. One value has none."""

    mean: float
    ci95_episodes: float | None  # takes the fits as given
    ci95_seeds: float | None  # covers training too, if the benchmark ran it

    @property
    def ci95(self) -> float | None:
        """The wider of the two intervals, because a few seeds can agree by luck."""
        return max((ci95 for ci95 in (self.ci95_episodes, self.ci95_seeds) if ci95 is not None), default=None)

    @property
    def excludes_zero(self) -> bool:
        return self.ci95 is not None and abs(self.mean) > self.ci95


@dataclass(frozen=True)
class Score:
    """The accuracy on some episodes and, if another method is compared, its own and the difference."""

    episodes: int
    accuracy: Mean
    unanswered: float  # percent of the queries
    against: Mean | None = None
    against_unanswered: float | None = None
    difference: Mean | None = None  # accuracy minus against, paired by episode


def _answers(results: list[Result]) -> tuple[np.ndarray, np.ndarray]:
    """Which queries were answered rightly, and which not at all, as masks [episodes, queries]."""
    predicted = np.concatenate([result.predicted() for result in results])
    labels = np.concatenate([result.query_labels() for result in results])
    return predicted == labels, predicted == UNANSWERED


class EpisodeScores:
    """The accuracy on each episode of some runs, seed after seed."""

    def __init__(self, runs: Runs) -> None:
        results = runs.results
        self._answers = _answers(results)
        self._against = _answers(runs.against_results) if runs.against else None
        self._seed_places = np.repeat(np.arange(len(runs.seeds)), runs.setting.episodes)
        self._factors = results[0].factors
        self._about = np.concatenate([_factors_of_episodes(result) for result in results])

    def overall(self) -> Score:
        return self._score(np.arange(len(self._seed_places)))

    def by_factor(self) -> dict[str, Score]:
        """Score the episodes that are about each factor, alone or with another. The worst is first."""
        about = {name: self._about[:, place] for place, (name, _) in enumerate(self._factors)}
        return self._scores({name: np.flatnonzero(mask) for name, mask in about.items() if mask.any()})

    def by_pair(self) -> dict[tuple[str, ...], Score]:
        """Score the episodes that are about each pair of factors, if any are. The worst is first."""
        episodes = defaultdict(list)
        for episode in np.flatnonzero(self._about.sum(axis=1) == 2):
            pair = tuple(self._factors[place][0] for place in np.flatnonzero(self._about[episode]))
            episodes[pair].append(episode)
        return self._scores(episodes)

    def by_class(self, classes: QueryClasses) -> dict[str, Score]:
        """Score the queries of each class, in all the episodes that have any. The worst is first."""
        scores = {}
        for place in np.unique(classes.true):
            of_class = classes.true == place
            episodes = np.flatnonzero(of_class.any(axis=1))
            scores[classes.names[place]] = self._score(episodes, of_class[episodes])
        return _worst_first(scores)

    def _scores(self, episodes: dict) -> dict:
        return _worst_first({name: self._score(np.array(places)) for name, places in episodes.items()})

    def _score(self, episodes: np.ndarray, queries: np.ndarray | None = None) -> Score:
        """Score some episodes, or only the `queries` of them that a mask [episodes, queries] picks."""

        def percent(happened: np.ndarray) -> np.ndarray:
            if queries is None:
                return row_percents(happened[episodes])
            return 100 * _pooled_shares((happened[episodes] & queries).sum(axis=1), queries.sum(axis=1))

        ours, unanswered = map(percent, self._answers)
        score = Score(len(episodes), self._mean(ours, episodes), float(unanswered.mean()))
        if self._against is None:
            return score
        theirs, unanswered = map(percent, self._against)
        return replace(
            score,
            against=self._mean(theirs, episodes),
            against_unanswered=float(unanswered.mean()),
            difference=self._mean(ours - theirs, episodes),
        )

    def _mean(self, values: np.ndarray, episodes: np.ndarray) -> Mean:
        counts = np.bincount(self._seed_places[episodes])
        sums = np.bincount(self._seed_places[episodes], values)
        seed_means = sums[counts > 0] / counts[counts > 0]
        # Seeds that tie exactly give no interval.
        ci95_seeds = mean_and_ci95(seed_means)[1] if np.ptp(seed_means) > 1e-9 else None
        return Mean(float(values.mean()), episode_ci95(values), ci95_seeds)


def _factors_of_episodes(result: Result) -> np.ndarray:
    """Which factors each episode's classes differ in, as a mask [episodes, factors]."""
    coding = TaskCoding(result.task_kind, tuple(size for _, size in result.factors), result.ways)
    mask = np.zeros((result.episodes, len(result.factors)), bool)
    np.put_along_axis(mask, coding.factors(result.task_codes()), True, axis=1)
    return mask


def _worst_first(scores: dict) -> dict:
    return dict(sorted(scores.items(), key=lambda named: named[1].accuracy.mean))


def _pooled_shares(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """A value for each episode, whose mean and standard error are those of the ratio of the two sums."""
    share = counts.sum() / totals.sum()
    return share + (counts - share * totals) / totals.mean()
