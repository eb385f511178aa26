"""One suite's report, and its JSON."""

from dataclasses import dataclass
from typing import Any

from .episodes import QueryClasses, WorstEpisode, worst_episodes
from .runs import Runs
from .scores import EpisodeScores, Mean, Score

REPORT_FORMAT = 1
_SETTING_FIELDS = "task_kind", "budget", "split", "partial", "ways", "shots", "queries"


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
