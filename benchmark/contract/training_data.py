"""What `fit` is handed. A label-free method's view holds nothing that leads to labels or test images."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..counter import permutation
from ..data.labels import Split
from ..data.store import Store
from ..devices.transfer import fits_on, to_device
from ..tasks.suites import Suite
from .images import to_images

_UPLOAD_CHUNK = 4096


class TrainingData:
    """The training images, in a fixed random order."""

    def __init__(
        self,
        pixels: np.ndarray,
        *,
        kind: str = "other",
        concepts: int | None = None,
        device: torch.device | str = "cpu",
        fingerprint: str | None = None,
    ) -> None:
        """`pixels` is uint8 [images, size, size, 3]."""
        self._pixels = pixels
        self.kind = kind  # "curated", "faces" or "other"
        self.concepts = concepts  # None where the protocol gives no number
        self.device = torch.device(device)
        self.image_size = pixels.shape[1]
        self._fingerprint = fingerprint or hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()
        # The file keeps the `val` images together; with whole classes held out that would be a label.
        self._order = _shuffle(len(pixels))
        self._epoch: tuple[tuple[int, int], np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self._pixels)

    def images(self, indices: Any, size: int | None = None) -> Tensor:
        """Floats in [0, 1] on the run's device, [*indices.shape, 3, size, size]."""
        if isinstance(indices, Tensor):
            indices = indices.cpu().numpy()
        places = np.asarray(self._order[indices if isinstance(indices, slice) else np.asarray(indices)])
        if self._resident is None:
            return to_images(to_device(np.take(self._pixels, places, axis=0), self.device), size)
        return to_images(self._resident[to_device(places, self.device)], size)

    def batch_indices(self, step: int, batch_size: int, seed: int = 0) -> np.ndarray:
        """The images of one step of shuffled epochs. It depends on its arguments alone, so it resumes."""
        batch_size = min(batch_size, len(self))
        epoch, place = divmod(step, len(self) // batch_size)
        if self._epoch is None or self._epoch[0] != (seed, epoch):
            self._epoch = (seed, epoch), permutation(len(self), "epoch", seed, epoch)
        return self._epoch[1][place * batch_size : (place + 1) * batch_size]

    def batch(self, step: int, batch_size: int, size: int | None = None, seed: int = 0) -> Tensor:
        return self.images(self.batch_indices(step, batch_size, seed), size)

    def batches(self, batch_size: int, size: int | None = None, seed: int | None = None) -> Iterator[Tensor]:
        """Every image once: in index order, which is random already, or shuffled anew by `seed`."""
        order = np.arange(len(self)) if seed is None else permutation(len(self), "batches", seed)
        for start in range(0, len(self), batch_size):
            yield self.images(order[start : start + batch_size], size)

    def unlabelled(self) -> "TrainingData":
        return self

    def cache_key(self) -> object:
        return self._fingerprint, self._pixels.shape, self.kind, self.concepts

    @cached_property
    def _resident(self) -> Tensor | None:
        """The pixels on an accelerator that has room for them."""
        if not fits_on(self.device, self._pixels.nbytes):
            return None
        resident = torch.empty(self._pixels.shape, dtype=torch.uint8, device=self.device)
        for start in range(0, len(self), _UPLOAD_CHUNK):
            chunk = slice(start, start + _UPLOAD_CHUNK)
            resident[chunk] = torch.from_numpy(self._pixels[chunk].copy())
        return resident


def _shuffle(count: int) -> np.ndarray:
    return permutation(count, "training order")


class LabelledData(TrainingData):
    """What a supervised method gets: the same images, with their factors."""

    def __init__(
        self,
        pixels: np.ndarray,
        factors: np.ndarray,
        levels: dict[str, int],
        test_factors: list[int],
        train_factors: list[int],
        **described: Any,
    ) -> None:
        super().__init__(pixels, **described)
        self.factors = factors[self._order]  # [images, factors]; -1 where a label is missing
        self.factor_names, self.levels = list(levels), list(levels.values())
        self.test_factors = test_factors  # columns; none if the suite tests on other data
        self.train_factors = train_factors  # the columns left to `supervised-original`

    def unlabelled(self) -> TrainingData:
        """The images alone. A stage that takes these is shared by all suites on the data."""
        return TrainingData(
            self._pixels,
            kind=self.kind,
            concepts=self.concepts,
            device=self.device,
            fingerprint=self._fingerprint,
        )

    def cache_key(self) -> object:
        return super().cache_key(), self.factors, self.levels, self.test_factors, self.train_factors


def training_data(
    store: Store, suite: Suite, split: Split, device: torch.device, labelled: bool
) -> TrainingData:
    """The view of `store` for a fit that will be scored on `split`."""
    info, labels = store.info, store.labels
    pixels, rows = store.training_pixels(split)
    described: dict[str, Any] = {"kind": info.kind, "concepts": info.concepts, "device": device}
    described["fingerprint"] = f"{info.fingerprint} {split}"
    if not labelled:
        return TrainingData(pixels, **described)
    tested = labels.columns(suite.test_factors) if suite.data == suite.train_data else []
    others = [column for column in range(len(labels.factors)) if column not in tested]
    trained = others if suite.train_factors is None else labels.columns(suite.train_factors)
    levels = {factor.name: len(factor.levels) for factor in labels.factors}
    return LabelledData(pixels, labels.values[rows], levels, tested, trained, **described)
