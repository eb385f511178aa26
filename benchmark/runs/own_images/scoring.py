"""Putting a user's images to a fitted method a group at a time, as one long episode."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...cache.process_state import isolated
from ...cache.seeding import seeded
from ...contract.faults import blaming
from ...contract.images import to_images
from ...counter import permutation
from ...devices.choice import prepare
from ...devices.transfer import to_device
from ...identity.reads import note_reads, recording
from ...methods.episode_method import EpisodeMethod
from ...methods.feature_method import FeatureMethod, checked_features
from ...methods.heads.options import without_head
from ...own_data.given_images import ReadImages
from ...progress import note, track, without_repeats
from ..fit.fitting import Fit
from ..predict.answering import answer_episodes
from ..predict.features import Lookup
from ..predict.head_use import HeadUse
from ..predict.journal import Journal, answers_key
from ..predict.prediction import checked_scores
from ..predict.training_mode import embedding_mode, predicting_mode

QUERIES_AT_ONCE = 256
EMBEDDED_AT_ONCE = 64
TITLE = "Labelling"


class Episode(NamedTuple):
    """The examples and the images to label, as places among the pixels. Each array has one row."""

    support: np.ndarray
    support_labels: np.ndarray
    query: np.ndarray


def score_images(fit: Fit, read: ReadImages, episode: Episode) -> tuple[np.ndarray, np.ndarray]:
    """Give the queries' scores [queries, ways] and their classes, with UNANSWERED for none."""
    setup, method = fit.setup, fit.method
    size = getattr(setup.options, "image_size", None)

    def images(places: np.ndarray) -> Tensor:
        return to_images(to_device(read.pixels.take(places), setup.device), size)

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

    with isolated(setup.process_state), recording(), without_repeats():
        prepare(setup.device)
        note_reads(fit.reads)
        if isinstance(method, EpisodeMethod):
            classes = _answers(fit, method, images, episode, read.digest)
            scores = (classes[:, None] == np.arange(setup.ways)).astype(float)
        else:
            scores = _scores(fit, images, episode)
            classes = scores.argmax(1)
    return scores[order.argsort()], classes[order.argsort()]


def _groups(count: int, most: int) -> list[slice]:
    """Share the queries out among groups of nearly one size."""
    groups = math.ceil(count / most)
    return [slice(count * group // groups, count * (group + 1) // groups) for group in range(groups)]


def _answers(fit: Fit, method: EpisodeMethod, images: Lookup, episode: Episode, digest: str) -> np.ndarray:
    """Ask for each query's class. The answers go to the cache as they come, so that a repeat goes on."""
    setup, count = fit.setup, episode.query.size
    key = answers_key(setup, digest, *episode)
    entry = setup.cache.entry("answers", key)
    journal = Journal(entry.path(".jsonl"), setup.cache, key)
    calls = _groups(count, 1 if method.one_query_at_a_time else QUERIES_AT_ONCE)
    with (
        entry.claimed(),
        journal.resumed("", (1, count), setup.ways) as answers,
        predicting_mode(setup.source.name, bool(method.transductive)),
    ):
        answer_episodes(setup, method, images, episode, answers, TITLE, calls)
    return answers.classes[0]


def _scores(fit: Fit, images: Lookup, episode: Episode) -> np.ndarray:
    setup, method = fit.setup, fit.method
    name, device = setup.source.name, setup.device
    (support,), (labels,), (query,) = episode
    inputs: Lookup = images
    predict = method.predict
    if isinstance(method, FeatureMethod) and type(method).predict is FeatureMethod.predict:
        inputs, predict = partial(_features, fit, method, images), method.classify
    predict = HeadUse(setup, method, predict)
    evened = _evened(labels)

    scores = np.empty((len(query), setup.ways))
    with track(TITLE, len(query)) as advance:
        examples = inputs(support)
        for group in _groups(len(query), QUERIES_AT_ONCE):
            # Made anew, since a method may change its arguments.
            arguments = examples[evened], to_device(labels[evened], device), inputs(query[group])
            with (
                seeded(device, setup.seed, "predict"),
                predicting_mode(name, bool(method.transductive)),
                blaming(name, "predict"),
            ):
                found = predict(*(argument[None] for argument in arguments))
            scores[group] = checked_scores(found, (1, *scores[group].shape), name)[0].cpu().numpy()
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


@torch.no_grad()
def _features(fit: Fit, method: FeatureMethod, images: Lookup, places: np.ndarray) -> Tensor:
    name, kind = fit.setup.source.name, method.head_input(fit.setup.options)
    batches = []
    with embedding_mode(name, fit.modules), blaming(name, "embed"), without_head(method):
        for group in _groups(len(places), EMBEDDED_AT_ONCE):
            batch = images(places[group])
            features = checked_features(method.embed_for_heads(batch)[kind], len(batch), name)
            batches.append(features.to(fit.setup.device, copy=True))
        return torch.cat(batches)
