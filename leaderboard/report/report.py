"""One suite's report: accuracy over parts of the episodes, with intervals, and its JSON."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewdiv.results.result import UNANSWERED, Result, row_percents
from fewdiv.results.statistics import episode_ci95, mean_and_ci95
from fewdiv.tasks.codes import TaskCoding

from .episodes import QueryClasses, WorstEpisode, worst_episodes
from .runs import Runs

REPORT_FORMAT = 1
_SETTING_FIELDS = "task_kind", "budget", "split", "partial", "ways", "shots", "queries"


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


@dataclass(frozen=True)
class Report:
    runs: Runs
    overall: Score
    by_factor: dict[str, Score]
    by_pair: dict[tuple[str, ...], Score]
    by_shots: dict[int, Score]
    worst: list[WorstEpisode]
    classes: QueryClasses | None  # for tasks of more than two ways, if the data's labels are here
    by_class: dict[str, Score]

    @classmethod
    def of(cls, runs: Runs, worst_count: int) -> "Report":
        scores = EpisodeScores(runs)
        classes = QueryClasses.of(runs.results) if runs.setting.ways > 2 else None
        return cls(
            runs=runs,
            overall=scores.overall(),
            by_factor=scores.by_factor(),
            by_pair=scores.by_pair(),
            by_shots={other.setting.shots: EpisodeScores(other).overall() for other in runs.at_every_shots()},
            worst=worst_episodes(runs.results, worst_count),
            classes=classes,
            by_class=scores.by_class(classes) if classes else {},
        )

    @property
    def method(self) -> str:
        return self.runs.entry.label

    @property
    def against(self) -> str | None:
        return None if self.runs.against is None else self.runs.against.label

    @property
    def suite(self) -> str:
        """The suite's name, marked if it is of the user's data."""
        return self.runs.setting.suite + (" (your own data)" if self.runs.setting.is_custom else "")

    @property
    def conditions(self) -> str:
        seeds = self.runs.seeds
        word = "seed" if len(seeds) == 1 else "seeds"
        return f"{self.runs.setting.conditions}, {word} {','.join(map(str, seeds))}"

    @property
    def chance(self) -> float:
        return 100 / self.runs.setting.ways

    def summary(self) -> dict[str, Any]:
        first = self.runs.first
        confusion = self.classes.confusion.items() if self.classes else ()
        return {
            "method": self.method,
            "against": self.against,
            "suite": first.suite,
            "own_data": self.runs.setting.is_custom,
            **{name: getattr(first, name) for name in _SETTING_FIELDS},
            "seeds": self.runs.seeds,
            "fitted_elsewhere": self.runs.fitted_elsewhere,
            "overall": _score_fields(self.overall),
            "by_factor": [{"factor": name, **_score_fields(score)} for name, score in self.by_factor.items()],
            "by_pair": [{"factors": pair, **_score_fields(score)} for pair, score in self.by_pair.items()],
            "by_shots": [{"shots": shots, **_score_fields(score)} for shots, score in self.by_shots.items()],
            "by_class": [{"class": name, **_score_fields(score)} for name, score in self.by_class.items()],
            "confusion": [
                {"class": true, "predicted": predicted, "queries": count}
                for (true, predicted), count in confusion
            ],
            "worst_episodes": [_episode_fields(episode) for episode in self.worst],
        }


def reports_json(reports: list[Report]) -> dict[str, Any]:
    """What `fewdiv report --json` prints."""
    return {"format": REPORT_FORMAT, "reports": [report.summary() for report in reports]}


def _score_fields(score: Score) -> dict[str, Any]:
    fields = {"episodes": score.episodes, **_mean_fields("accuracy", "", score.accuracy)}
    fields["unanswered_percent"] = score.unanswered
    if score.against and score.difference:
        fields |= _mean_fields("against", "against_", score.against)
        fields["against_unanswered_percent"] = score.against_unanswered
        fields |= _mean_fields("difference", "difference_", score.difference)
    return fields


def _mean_fields(name: str, prefix: str, mean: Mean) -> dict[str, Any]:
    return {
        name: mean.mean,
        f"{prefix}ci95": mean.ci95,
        f"{prefix}ci95_episodes": mean.ci95_episodes,
        f"{prefix}ci95_seeds": mean.ci95_seeds,
    }


def _episode_fields(worst: WorstEpisode) -> dict[str, Any]:
    fields = {
        "seed": worst.result.seed,
        "episode": worst.number,
        "task": worst.task,
        "accuracy": worst.accuracy,
        "query_labels": worst.query_labels.tolist(),
        "predictions": worst.predicted.tolist(),
    }
    if episodes := worst.episodes:
        fields["classes"] = episodes.class_names(worst.number)
        fields["support"] = episodes.labels.image_names(episodes.support[worst.number])
        fields["support_labels"] = episodes.support_labels[worst.number].tolist()
        fields["query"] = episodes.labels.image_names(episodes.query[worst.number])
    return fields
