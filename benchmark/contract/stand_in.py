"""Noise in the shape of a data set, to plan or time a fit without the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..data.catalog import catalog
from .training_data import LabelledData

DISTINCT_IMAGES = 256
USUAL_CONCEPTS = 8  # where DRESS would estimate their number from the images


class NoisePixels:
    """Reads like a uint8 array of many images, and holds only a few."""

    def __init__(self, count: int, size: int) -> None:
        self.shape = count, size, size, 3
        self.nbytes = count * size * size * 3
        self._images = np.random.default_rng(0).integers(0, 256, (DISTINCT_IMAGES, size, size, 3), np.uint8)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, places: slice) -> np.ndarray:
        return self.take(np.arange(*places.indices(len(self))))

    def take(self, places: np.ndarray, axis: int = 0) -> np.ndarray:
        return self._images.take(places, axis, mode="wrap")


@dataclass(frozen=True)
class StandIn:
    """A data set's training split, as far as the cost of a fit depends on it."""

    name: str
    kind: str
    concepts: int
    images: int
    image_size: int

    @classmethod
    def of(cls, name: str) -> "StandIn":
        """That of a data set in the catalog."""
        data = catalog()[name]
        return cls(name, data.kind, data.concepts or USUAL_CONCEPTS, data.train_images, data.image_size)

    def noise(self, device: torch.device, has_tested_factors: bool = True) -> LabelledData:
        """Make noise in the shape of this data set, with one factor of two levels for each concept."""
        pixels: Any = NoisePixels(self.images, self.image_size)
        factors = np.random.default_rng(0).integers(0, 2, (self.images, self.concepts), np.int8)
        levels = {f"factor {index}": 2 for index in range(self.concepts)}
        return LabelledData(
            pixels,
            factors,
            levels,
            test_factors=[0, 1] if has_tested_factors else [],
            train_factors=list(range(2, self.concepts)),
            name=self.name,
            kind=self.kind,
            concepts=self.concepts,
            device=device,
            fingerprint="noise",
        )
