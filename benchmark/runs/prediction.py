"""Putting episodes to a fitted method. It sees images and support labels, never the query labels."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..cache.seeding import seeded
from ..contract.faults import blaming
from ..contract.images import to_images
from ..contract.run import Run, cached, stage_key
from ..counter import permutation
from ..data.labels import Split
from ..data.store import Store
from ..devices.transfer import to_device
from ..errors import RunError
from ..methods.feature_method import FeatureMethod
from ..progress import track
from ..tasks.episodes import Episodes
from .fitting import Setup

# Bounds on one call of `predict` or `embed`.
PIXELS_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 24}
EPISODES_AT_ONCE, IMAGES_AT_ONCE = 100, 128
# Episodes that touch this share of a split have all of it embedded, once for every suite and seed.
SHARE_WORTH_CACHING = 0.2

Lookup = Callable[[np.ndarray], Tensor]


def predict_episodes(
    setup: Setup, store: Store, split: Split, episodes: Episodes, title: str
) -> tuple[np.ndarray, float]:
    """The class predicted for each query, and the seconds that it cost."""
    method, name, device = setup.fit.method, setup.source.name, setup.device
    size = getattr(setup.options, "image_size", None) or store.info.image_size

    def images(rows: np.ndarray) -> Tensor:
        return to_images(to_device(store.images(rows), device), size)

    inputs: Lookup = images
    call, seconds = method.predict, 0.0
    if isinstance(method, FeatureMethod) and type(method).predict is FeatureMethod.predict:
        inputs, seconds = _features(setup, method, store, split, episodes, images)
        call = method.classify

    pixels = (episodes.support.shape[1] + episodes.query.shape[1]) * max(size, store.info.image_size) ** 2
    batch = min(EPISODES_AT_ONCE, max(1, PIXELS_AT_ONCE[device.type] // pixels))
    started, predicted = time.monotonic(), []
    with seeded(device, setup.seed, "predict"), track(title, len(episodes)) as advance:
        for start in range(0, len(episodes), batch):
            part = slice(start, start + batch)
            support, query = inputs(episodes.support[part]), inputs(episodes.query[part])
            labels = to_device(episodes.support_labels[part].copy(), device)
            with blaming(name, "predict"), torch.enable_grad():
                scores = call(support, labels, query)
            shape = (*episodes.query[part].shape, episodes.key.ways)
            predicted.append(checked_scores(scores, shape, name).argmax(-1).cpu().numpy())
            advance(shape[0])
    return np.concatenate(predicted), seconds + time.monotonic() - started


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

    key = stage_key(setup.fit.content_key, store.info.fingerprint, rows, to_images)
    record = cached(Run(0, setup.device, cache=setup.cache), "features", key, embed)
    seconds = sum(record.bill.values())
    return lambda asked: record.value[np.searchsorted(rows, asked)].to(setup.device), seconds
