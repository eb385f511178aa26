"""What a report says of single episodes: which were worst, and what each class was taken for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fewdiv.errors import InputError
from fewdiv.own_data.factors import natural_order
from fewdiv.results.result import UNANSWERED, Result
from fewdiv.tasks.episodes import Episodes

from ..reading.audit import draw_again

NO_ANSWER = "(no answer)"
MAX_CONFUSED_CLASSES = 20


class WorstEpisode(NamedTuple):
    result: Result
    number: int  # of the episode
    task: str
    accuracy: float
    query_labels: np.ndarray
    predicted: np.ndarray
    episodes: Episodes | None  # all of the result's; None without the labels that they were drawn from


def worst_episodes(results: list[Result], count: int) -> list[WorstEpisode]:
    """Find the worst episodes of results that differ in their seed alone. Ties go to the earlier."""
    accuracies = np.stack([result.episode_accuracies() for result in results])
    worst = np.argsort(accuracies, axis=None, kind="stable")[:count]
    places, numbers = np.unravel_index(worst, accuracies.shape)
    redrawn = {place: redraw(results[place]) for place in set(places)}

    found = []
    for place, number in zip(places.tolist(), numbers.tolist(), strict=True):
        result, episodes = results[place], redrawn[place]
        task = (result if episodes is None else episodes).task_names()[number]
        labels, predicted = result.query_labels()[number], result.predicted()[number]
        found.append(
            WorstEpisode(result, number, task, accuracies[place, number].item(), labels, predicted, episodes)
        )
    return found


def redraw(result: Result) -> Episodes | None:
    """The very episodes that the result is of, if they can be drawn here."""
    try:
        episodes = draw_again(result)
    except InputError:  # the user's set now has other labels, which give no such tasks
        return None
    return episodes if episodes is not None and episodes.sha256 == result.episodes_sha256 else None


@dataclass(frozen=True, eq=False)
class QueryClasses:
    """Each query's class as a place in `names`, in arrays [episodes, queries] that run seed after seed."""

    names: list[str]
    true: np.ndarray
    predicted: np.ndarray  # the place after the last name stands for no answer

    @classmethod
    def of(cls, results: Sequence[Result]) -> "QueryClasses | None":
        """Look up what each episode's labels stand for. None without the data's labels, which alone tell."""
        names_of_labels, labels = [], []
        for result in results:
            if (episodes := redraw(result)) is None:
                return None
            names_of_labels += [episodes.class_names(index) for index in range(len(episodes))]
            labels.append(episodes.query_labels)
        names = natural_order(name for of_episode in names_of_labels for name in of_episode)
        places = {name: place for place, name in enumerate(names)}
        classes = np.array([[places[name] for name in of_episode] for of_episode in names_of_labels])
        answers = np.concatenate([result.predicted() for result in results])
        true = np.take_along_axis(classes, np.concatenate(labels), axis=1)
        predicted = np.where(answers == UNANSWERED, len(names), np.take_along_axis(classes, answers, axis=1))
        return cls(names, true, predicted)

    @cached_property
    def confusion(self) -> Counter[tuple[str, str]]:
        """How many queries there are of each true and predicted class that occur together."""
        names = [*self.names, NO_ANSWER]
        pairs = zip(self.true.ravel().tolist(), self.predicted.ravel().tolist(), strict=True)
        return Counter((names[true], names[predicted]) for true, predicted in sorted(pairs))

    def matrix(self) -> tuple[list[str], list[str], np.ndarray]:
        """The rows, columns and counts of the confusion matrix, of the most confused classes if many."""
        mistaken = [name for pair, _ in self.confusion.most_common() if pair[0] != pair[1] for name in pair]
        by_confusion = [name for name in dict.fromkeys([*mistaken, *self.names]) if name != NO_ANSWER]
        rows = natural_order(by_confusion[:MAX_CONFUSED_CLASSES])
        columns = [*rows, NO_ANSWER] if NO_ANSWER in mistaken else rows
        return rows, columns, np.array([[self.confusion[row, column] for column in columns] for row in rows])

    @property
    def matrix_title(self) -> str:
        title = "Queries by true class (rows) and predicted class (columns)"
        if len(self.names) > MAX_CONFUSED_CLASSES:
            title += f": the {MAX_CONFUSED_CLASSES} most confused of {len(self.names):,} classes"
        return title
