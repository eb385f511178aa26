"""Putting episodes to a fitted method. It sees images and support labels, never the query labels."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..cache.code_hash import CodeHash
from ..cache.keys import stage_key
from ..cache.reads import note_reads, recording
from ..cache.seeding import seeded
from ..contract.faults import blaming
from ..contract.images import to_images
from ..contract.run import Run, cached
from ..counter import permutation
from ..data.labels import Split
from ..data.store import Store
from ..devices.transfer import to_device
from ..errors import RunError
from ..methods.feature_method import FeatureMethod
from ..progress import track
from ..tasks.episodes import Episodes
from .fitting import Setup
from .training_mode import embedding_mode, predicting_mode

# Bounds on one call of `predict`.
PIXELS_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 24}
EPISODES_AT_ONCE, IMAGES_AT_ONCE = 100, 128
# Episodes that touch this share of a split have all of it embedded, once for every suite and seed.
SHARE_WORTH_CACHING = 0.2

Lookup = Callable[[np.ndarray], Tensor]


class Predictions(NamedTuple):
    scores: np.ndarray  # [episodes, queries, ways]
    classes: np.ndarray  # [episodes, queries]
    seconds: float


@cache
def harness_code() -> CodeHash:
    """fewdiv's own part in a prediction, which a result depends on as much as on the method."""
    return CodeHash(predict_episodes)


def predict_episodes(setup: Setup, store: Store, split: Split, episodes: Episodes, title: str) -> Predictions:
    method, name, device = setup.fit.method, setup.source.name, setup.device
    size = getattr(setup.options, "image_size", None) or store.info.image_size

    def images(rows: np.ndarray) -> Tensor:
        return to_images(to_device(store.images(rows), device), size)

    inputs: Callable[[np.ndarray], Tensor] = images
    predict, embedding_seconds = method.predict, 0.0
    with recording() as reads:
        note_reads(setup.prediction_reads)
        if isinstance(method, FeatureMethod) and type(method).predict is FeatureMethod.predict:
            with embedding_mode(name):
                inputs, embedding_seconds = _features(setup, method, store, split, episodes, images)
            predict = method.classify
        started = time.monotonic()
        batch_size = _episodes_at_once(episodes, max(size, store.info.image_size), device)
        with seeded(device, setup.seed, "predict"), predicting_mode(name, bool(method.transductive)):
            scores = _scores(setup, predict, inputs, episodes, batch_size, title)
    setup.prediction_reads = reads
    seconds = embedding_seconds + time.monotonic() - started
    return Predictions(scores, scores.argmax(-1), seconds)


def _episodes_at_once(episodes: Episodes, size: int, device: torch.device) -> int:
    pixels = (episodes.support.shape[1] + episodes.query.shape[1]) * size**2
    return min(EPISODES_AT_ONCE, max(1, PIXELS_AT_ONCE[device.type] // pixels))


def _scores(
    setup: Setup,
    predict: Callable[[Tensor, Tensor, Tensor], Tensor],
    inputs: Callable[[np.ndarray], Tensor],
    episodes: Episodes,
    batch_size: int,
    title: str,
) -> np.ndarray:
    name, batches = setup.source.name, []
    with track(title, len(episodes)) as advance:
        for start in range(0, len(episodes), batch_size):
            batch = slice(start, start + batch_size)
            support, query = inputs(episodes.support[batch]), inputs(episodes.query[batch])
            labels = to_device(episodes.support_labels[batch].copy(), setup.device)
            with blaming(name, "predict"), torch.enable_grad():
                scores = predict(support, labels, query)
            shape = (*episodes.query[batch].shape, episodes.key.ways)
            batches.append(checked_scores(scores, shape, name).cpu().numpy().copy())
            advance(len(labels))
    return np.concatenate(batches)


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


def _features(
    setup: Setup, method: FeatureMethod, store: Store, split: Split, episodes: Episodes, images: Lookup
) -> tuple[Lookup, float]:
    """A look-up of features by row, with each image embedded once, and what that cost."""
    name, rows = setup.source.name, np.union1d(episodes.support, episodes.query)
    if len(rows) >= SHARE_WORTH_CACHING * len(store.labels.rows(split)):
        rows = store.labels.rows(split)
    # In the source's order, an image's place in a batch would give its labels away.
    order = permutation(len(rows), "embedding")

    @torch.no_grad()
    def embed() -> Tensor:
        note_reads(setup.prediction_reads)
        parts = []
        with track(f"Embedding {store.info.name}", len(rows)) as advance:
            for start in range(0, len(rows), IMAGES_AT_ONCE):
                batch = images(rows[order[start : start + IMAGES_AT_ONCE]])
                with blaming(name, "embed"):
                    parts.append(torch.as_tensor(method.embed(batch)).cpu())
                if parts[-1].ndim < 2 or len(parts[-1]) != len(batch):
                    shape = list(parts[-1].shape)
                    raise RunError(
                        f"embed of {name} returned the wrong shape, {shape}. Return [{len(batch)}, features]."
                    )
                advance(len(batch))
        return torch.cat(parts)[order.argsort()]

    key = stage_key(setup.fit.content_key, store.content_key, rows, to_images, _features)
    record = cached(Run(0, setup.device, cache=setup.cache), "features", key, embed)
    seconds = sum(record.bill.values())
    return lambda asked: record.value[np.searchsorted(rows, asked)].to(setup.device), seconds
