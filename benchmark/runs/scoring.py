"""Putting a user's images to a fitted method a group at a time, as one long episode."""

import math

import numpy as np
from torch import Tensor

from ..counter import permutation
from ..methods.episode_method import EpisodeMethod
from ..methods.feature_method import embeds_once
from ..own_data.given_images import ReadImages
from ..progress import note, track, without_repeats
from .features import embed
from .fitting import Fit
from .journal import Asked, Journal, answer_episodes, answers_key
from .prediction import Scorer
from .training_mode import predicting_mode

QUERIES_AT_ONCE = 256
TITLE = "Labelling"


def score_images(fit: Fit, read: ReadImages, episode: Asked) -> tuple[np.ndarray, np.ndarray]:
    """Give the queries' scores [queries, ways] and their classes, with UNANSWERED for none."""
    setup, method = fit.setup, fit.method
    count = episode.query.size
    order = np.arange(count)
    if method.transductive:
        note(
            f"{setup.source.name} is transductive: it labels up to {QUERIES_AT_ONCE} images together, and "
            "does best when they are a mix of the classes."
        )
        if count > QUERIES_AT_ONCE:  # neighbouring files are often of one class
            order = permutation(count, "given images")
    episode = episode._replace(query=episode.query[:, order])

    with fit.running(), without_repeats(), predicting_mode(setup.source.name, bool(method.transductive)):
        if isinstance(method, EpisodeMethod):
            classes = _answers(fit, method, read, episode)
            scores = (classes[:, None] == np.arange(setup.ways)).astype(float)
        else:
            scores = _scores(fit, read, episode)
            classes = scores.argmax(1)
    return scores[order.argsort()], classes[order.argsort()]


def _groups(count: int, most: int) -> list[slice]:
    """Share the queries out among groups of nearly one size."""
    groups = math.ceil(count / most)
    return [slice(count * group // groups, count * (group + 1) // groups) for group in range(groups)]


def _answers(fit: Fit, method: EpisodeMethod, read: ReadImages, episode: Asked) -> np.ndarray:
    """Ask for each query's class. The answers go to the cache as they come, so that a repeat goes on."""
    setup, count = fit.setup, episode.query.size
    key = answers_key(setup, read.digest, *episode)
    entry = setup.cache.entry("answers", key)
    journal = Journal(entry.path(".jsonl"), setup.cache, key)
    calls = _groups(count, 1 if method.one_query_at_a_time else QUERIES_AT_ONCE)
    with entry.claimed(), journal.resumed("", (1, count), setup.ways) as answers:
        answer_episodes(fit, read.pixels.take, episode, answers, TITLE, calls)
    return answers.classes[0]


def _scores(fit: Fit, read: ReadImages, episode: Asked) -> np.ndarray:
    setup, method, scorer = fit.setup, fit.method, Scorer(fit)
    (support,), (labels,), (query,) = episode

    def inputs(places: np.ndarray) -> Tensor:
        if embeds_once(method):
            return embed(fit, read.pixels.take, places)[method.head_input(setup.options)].to(setup.device)
        return fit.inputs(read.pixels.take(places))

    evened = _evened(labels)
    scores = np.empty((len(query), setup.ways))
    with track(TITLE, len(query)) as advance:
        examples = inputs(support)
        for group in _groups(len(query), QUERIES_AT_ONCE):
            # Indexed anew, since a method may change its arguments.
            scores[group] = scorer(examples[None, evened], labels[None, evened], inputs(query[group])[None])[
                0
            ]
            advance(len(scores[group]))
    return scores


def _evened(labels: np.ndarray) -> np.ndarray:
    """Give places among the examples at which each class repeats its own until it equals the largest.

    Methods are promised equal classes, and most would otherwise lean towards the largest.
    """
    counts = np.bincount(labels)
    missing = counts.max() - counts
    repeats = [np.resize(np.flatnonzero(labels == label), count) for label, count in enumerate(missing)]
    return np.concatenate([np.arange(len(labels)), *repeats])
