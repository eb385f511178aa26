"""Reading an imported data set.

`data/NAME/store.json` describes the store and names the folder beside it that holds `labels.npz` and
two files of raw uint8 pixels, [images, size, size, 3]. Training images have a file to themselves, in a
fixed random order with the `val` images last, so that a method can be handed a map of just those.
"""

import json
import mmap
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from ..counter import permutation
from ..errors import InputError, NewerFormat, first_problem
from ..home import data_folder
from .labels import Factor, Labels, Split

STORE_FORMAT = 1

# What the protocol tells every method about the images.
Kind = Literal["curated", "faces", "other"]


class StoreInfo(BaseModel, frozen=True):
    format: int = STORE_FORMAT
    name: str
    folder: str
    fingerprint: str
    labels_digest: str
    partial: bool
    kind: Kind
    concepts: int | None
    image_size: int
    train_images: int
    test_images: int
    factors: tuple[Factor, ...]
    test_factors: tuple[str, ...] = ()  # set for a user's own data, which is a suite too

    def summary(self) -> str:
        return (
            f"{self.name}{' (partial)' if self.partial else ''}: {self.train_images:,} training and "
            f"{self.test_images:,} test images of {self.image_size} px, fingerprint {self.fingerprint[:12]}"
        )


def pixel_order(labels: Labels) -> np.ndarray:
    """The source row of each stored image: the training file's, then the test file's."""
    salt = labels.digest()
    parts = np.setdiff1d(labels.train, labels.val), labels.val
    return np.concatenate([*(rows[permutation(len(rows), "order", salt)] for rows in parts), labels.test])


def pixel_places(labels: Labels) -> np.ndarray:
    """The inverse of `pixel_order`, with -1 for rows in no split."""
    order = pixel_order(labels)
    places = np.full(len(labels.values), -1)
    places[order] = np.arange(len(order))
    return places


def info_path(name: str) -> Path:
    return data_folder() / name / "store.json"


def stored_names() -> list[str]:
    return sorted(path.parent.name for path in data_folder().glob("*/store.json"))


class DamagedStore(InputError):
    def __init__(self, name: str, path: Path, problem: str) -> None:
        super().__init__(
            f"The store of '{name}' is damaged: {path} {problem}. "
            f"Run `fewdiv data remove {name}` and import it again."
        )


def read_info(name: str) -> StoreInfo:
    path = info_path(name)
    try:
        fields = json.loads(path.read_bytes())
        newer = fields["format"] > STORE_FORMAT
    except (ValueError, KeyError, TypeError):
        raise DamagedStore(name, path, "is not a store's description") from None
    if newer:
        raise NewerFormat(path, fields["format"])
    try:
        return StoreInfo.model_validate(fields)
    except ValidationError as error:
        raise DamagedStore(name, path, f"has a bad {first_problem(error)}") from None


class Store:
    """An imported data set. Pixels are memory-mapped and never loaded whole."""

    def __init__(self, name: str) -> None:
        self.info = read_info(name)
        self.folder = data_folder() / name / self.info.folder
        for part, count in (("train", self.info.train_images), ("test", self.info.test_images)):
            path = self.folder / f"{part}.pixels"
            if not path.exists() or path.stat().st_size != count * self.info.image_size**2 * 3:
                raise DamagedStore(name, path, "is missing or cut short")

    @cached_property
    def labels(self) -> Labels:
        path = self.folder / "labels.npz"
        try:
            with np.load(path, allow_pickle=False) as arrays:
                labels = Labels(self.info.factors, **arrays)
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
            raise DamagedStore(self.info.name, path, "cannot be read") from None
        if labels.digest() != self.info.labels_digest:
            raise DamagedStore(self.info.name, path, "has changed since the import")
        return labels

    def images(self, rows: np.ndarray) -> np.ndarray:
        """uint8 [*rows.shape, size, size, 3] for source rows of any split."""
        places, size = self._places[rows], self.info.image_size
        if (places < 0).any():
            raise IndexError(f"Row {np.asarray(rows)[places < 0][0]} of {self.info.name} is in no split")
        train, test = self._files
        images = np.empty((*places.shape, size, size, 3), np.uint8)
        in_train = places < len(train)
        images[in_train] = train[places[in_train]]
        images[~in_train] = test[places[~in_train] - len(train)]
        return images

    def training_pixels(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """The images that a fit for `split` may see, and their source rows."""
        count = self.info.train_images - (len(self.labels.val) if split == "val" else 0)
        return self._map("train", count), pixel_order(self.labels)[:count]

    @cached_property
    def _places(self) -> np.ndarray:
        return pixel_places(self.labels)

    @cached_property
    def _files(self) -> tuple[np.ndarray, np.ndarray]:
        return self._map("train", self.info.train_images), self._map("test", self.info.test_images)

    def _map(self, part: str, count: int) -> np.ndarray:
        # Not np.memmap, which would carry the file's name, and so the way to the labels.
        size = self.info.image_size
        if count == 0:
            return np.empty((0, size, size, 3), np.uint8)
        with (self.folder / f"{part}.pixels").open("rb") as file:
            mapped = mmap.mmap(file.fileno(), count * size * size * 3, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, np.uint8).reshape(count, size, size, 3)
