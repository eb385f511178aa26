"""Putting episodes to a fitted method. It sees images and support labels, never the query labels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...cache.process_state import isolated
from ...cache.seeding import reseed, seeded
from ...contract.faults import blaming
from ...contract.images import to_images
from ...data.store import Store
from ...devices.choice import prepare
from ...devices.transfer import to_device
from ...errors import RunError
from ...identity.code import digest
from ...identity.reads import Reads, note_reads, recording
from ...methods.episode_method import EpisodeMethod
from ...methods.feature_method import FeatureMethod
from ...progress import note, track
from ...tasks.episodes import Episodes
from ..fit.fitting import Fit
from ..plan.setup import Setup
from .answering import answer_episodes
from .features import Lookup, feature_lookup
from .head_use import HeadUse
from .journal import NOT_ASKED, Answers, Journal
from .training_mode import embedding_mode, predicting_mode

# Bounds on one call of `predict`.
PIXELS_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 24}
EPISODES_AT_ONCE = 100


class Predictions(NamedTuple):
    scores: np.ndarray  # [episodes, queries, ways]; zeros for the batches that a journal had
    classes: np.ndarray  # [episodes, queries], with UNANSWERED for none
    seconds: float
    reads: Reads  # everything, from the import of the method on
    read_to_embed: Reads  # the part that came before the head, and bears on later features
    options: dict[str, Any]  # a result's `options` and `overrides`


def predict_episodes(
    fit: Fit,
    store: Store,
    episodes: Episodes,
    title: str,
    earlier: Predictions | None = None,
    journal: Journal | None = None,
) -> Predictions:
    """Score `episodes`. The method may still hold what it read for its `earlier` predictions."""
    setup, method = fit.setup, fit.method
    name, device = setup.source.name, setup.device
    size = getattr(setup.options, "image_size", None) or store.info.image_size

    def images(rows: np.ndarray) -> Tensor:
        return to_images(to_device(store.images(rows), device), size)

    inputs: Lookup = images
    predict, embedding_seconds = method.predict, 0.0
    with isolated(setup.process_state), recording() as reads:
        prepare(device)
        note_reads(earlier.read_to_embed if earlier else fit.reads)
        if isinstance(method, FeatureMethod) and type(method).predict is FeatureMethod.predict:
            with embedding_mode(name, fit.modules):
                inputs, embedding_seconds = feature_lookup(fit, method, store, episodes, images)
            predict = method.classify
        predict = head_use = HeadUse(setup, method, predict)
        read_to_embed = dict(reads)
        note_reads(earlier.reads if earlier else setup.head_reads)
        batch_size = _episodes_at_once(episodes, max(size, store.info.image_size), device)
        with seeded(device, setup.seed, "predict"), predicting_mode(name, bool(method.transductive)):
            if isinstance(method, EpisodeMethod):
                with _answers_so_far(journal, "", episodes, title) as answers:
                    answer_episodes(setup, method, images, episodes, answers, title)
                scores = (answers.classes[..., None] == np.arange(episodes.key.ways)).astype(float)
            else:
                # Batches of another size may round otherwise.
                work = digest(fit.content_key, batch_size)
                with _answers_so_far(journal, work, episodes, title) as answers:
                    scores = _predict_batches(setup, predict, inputs, episodes, batch_size, answers, title)
    seconds = embedding_seconds + answers.seconds
    return Predictions(scores, answers.classes, seconds, reads, read_to_embed, head_use.result_fields())


def _episodes_at_once(episodes: Episodes, size: int, device: torch.device) -> int:
    pixels = (episodes.support.shape[1] + episodes.query.shape[1]) * size**2
    return min(EPISODES_AT_ONCE, max(1, PIXELS_AT_ONCE[device.type] // pixels))


@contextmanager
def _answers_so_far(journal: Journal | None, work: str, episodes: Episodes, title: str) -> Iterator[Answers]:
    shape = episodes.query.shape
    if journal is None:
        yield Answers.none(shape)
        return
    with journal.resumed(work, shape, episodes.key.ways) as answers:
        if 0 < (done := np.count_nonzero(answers.classes != NOT_ASKED)) < answers.classes.size:
            note(f"{title}: resuming with {done:,} of {answers.classes.size:,} queries done")
        yield answers


def _predict_batches(
    setup: Setup,
    predict: Callable[[Tensor, Tensor, Tensor], Tensor],
    inputs: Lookup,
    episodes: Episodes,
    batch_size: int,
    answers: Answers,
    title: str,
) -> np.ndarray:
    """Predict whatever `answers` lacks, and return the scores."""
    name = setup.source.name
    scores = np.zeros((*episodes.query.shape, episodes.key.ways))
    batches = [slice(start, start + batch_size) for start in range(0, len(episodes), batch_size)]
    # The last one in any case, since a result also says what the method was seen to do.
    left = [*filter(answers.lacks, batches[:-1]), batches[-1]]
    with track(title, len(episodes), len(episodes) - sum(len(scores[batch]) for batch in left)) as advance:
        for batch in left:
            support, query = inputs(episodes.support[batch]), inputs(episodes.query[batch])
            labels = to_device(episodes.support_labels[batch].copy(), setup.device)
            # Every call starts alike, since any of them may be the first of a resumed run.
            reseed(setup.device, setup.seed, "predict")
            with blaming(name, "predict"), torch.enable_grad():
                found = predict(support, labels, query)
            scores[batch] = checked_scores(found, scores[batch].shape, name).cpu().numpy()
            answers.add(batch.start, 0, scores[batch].argmax(-1).ravel().tolist())
            advance(len(labels))
    return scores


def checked_scores(scores: Any, shape: tuple[int, ...], method: str) -> Tensor:
    wanted = f"Return scores of shape [episodes, queries, ways], here {list(shape)}."
    if not isinstance(scores, Tensor | np.ndarray):
        raise RunError(f"predict of {method} returned a {type(scores).__name__}, not a tensor. {wanted}")
    if tuple(scores.shape) != shape:
        raise RunError(f"predict of {method} returned the wrong shape, {list(scores.shape)}. {wanted}")
    scores = torch.as_tensor(scores.copy() if isinstance(scores, np.ndarray) else scores).detach().double()
    # -inf may rule out a class, but the best score must be a number.
    if not scores.amax(-1).isfinite().all():
        raise RunError(
            f"predict of {method} returned NaN or infinite scores, so nothing was scored. "
            "Look for a division by zero or a learning rate that is too high."
        )
    return scores
