"""A user's images, whether files or arrays, as the blocks of a store."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol, get_args

import numpy as np
from PIL import Image

from ..data.blocks import FILES_A_BLOCK, checksums, decoded_blocks
from ..data.entries import SourceFile
from ..data.parallel import parallel_map
from ..data.pictures import as_rgb, check_size, open_picture, resized, to_bytes, upright
from ..data.store import Kind
from ..data.writer import Block
from ..errors import InputError, unknown
from .table import LabelTable

IMAGE_SIZES = range(16, 1025)
IMAGES_SAMPLED_FOR_SIZE = 16
_LARGEST_DEFAULT_SIZE = 128
CHANNELS = (1, 3, 4)


class Pictures(Protocol):
    """Images in the order of a label table's rows."""

    def picture(self, row: int) -> Image.Image:
        """One image at its own size."""

    def blocks(self, size: int) -> Iterator[Block]:
        """All images, `size` pixels square."""

    def take(self, rows: Sequence[int]) -> "Pictures":
        """The images of these rows alone."""


@dataclass(frozen=True)
class LabelledPictures:
    """What every way in comes to: images, a row of labels for each, and file names if they have any."""

    pictures: Pictures
    table: LabelTable
    names: Sequence[str] | None = None

    def take(self, rows: Sequence[int]) -> "LabelledPictures":
        names = None if self.names is None else [self.names[row] for row in rows]
        return LabelledPictures(self.pictures.take(rows), self.table.take(rows), names)

    def describe(self, row: int) -> str:
        """What messages call an image."""
        return self.table.places[row] if self.names is None else self.names[row]


@dataclass(frozen=True)
class FilePictures:
    files: Sequence[SourceFile]

    def picture(self, row: int) -> Image.Image:
        return open_picture(self.files[row].read(), self.files[row])

    def blocks(self, size: int) -> Iterator[Block]:
        def prepare(content: bytes, file: SourceFile) -> np.ndarray:
            picture = open_picture(content, file)
            return resized(as_rgb(picture, file), size)

        return decoded_blocks(dict(enumerate(self.files)), prepare)

    def take(self, rows: Sequence[int]) -> "FilePictures":
        return FilePictures([self.files[row] for row in rows])


@dataclass(frozen=True)
class ArrayPictures:
    images: Any  # arrays, tensors or Pillow images
    indices: Sequence[int]  # each row's index in `images`

    def picture(self, row: int) -> Image.Image:
        index = self.indices[row]
        return as_picture(self.images[index], f"Image {index}")

    def blocks(self, size: int) -> Iterator[Block]:
        def batches() -> Iterator[dict[int, Any]]:
            # The user's container is indexed on this thread alone.
            all_rows = range(len(self.indices))
            for start in all_rows[::FILES_A_BLOCK]:
                rows = all_rows[start : start + FILES_A_BLOCK]
                yield {row: self.images[self.indices[row]] for row in rows}

        def convert(batch: dict[int, Any]) -> Block:
            pixels, sums = [], []
            for row, image in batch.items():
                picture = as_picture(image, f"Image {self.indices[row]}")
                pixels.append(resized(picture, size))
                content = str(picture.size).encode() + picture.tobytes()
                sums.append(checksums([content]))
            return np.array(list(batch)), np.stack(pixels), np.concatenate(sums)

        return parallel_map(convert, batches())

    def take(self, rows: Sequence[int]) -> "ArrayPictures":
        return ArrayPictures(self.images, [self.indices[row] for row in rows])


def natural_size(sample: Iterable[Image.Image]) -> int:
    """The side to store images at: the longest among a sample, so that small ones are not blown up."""
    longest = max((max(picture.size) for picture in sample), default=0)
    return min(max(longest, IMAGE_SIZES[0]), _LARGEST_DEFAULT_SIZE)


def check_description(image_size: int | None, kind: str) -> None:
    """Refuse a side to store images at, or a kind of images, that a user cannot have."""
    if image_size is not None and not (isinstance(image_size, Integral) and image_size in IMAGE_SIZES):
        raise InputError(
            f"The image size must be a whole number from {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]:,}, not "
            f"{image_size}."
        )
    if kind not in get_args(Kind):
        raise unknown("kind", kind, get_args(Kind))


def as_picture(image: Any, name: str) -> Image.Image:
    """Turn an array, a tensor or a Pillow image into an upright RGB picture."""
    if isinstance(image, Image.Image):
        check_size(image.width, image.height, name)
        return as_rgb(upright(image.copy()), name)
    pixels = _channels_last(image, name)
    height, width = pixels.shape[:2]
    check_size(width, height, name)
    if pixels.dtype != np.uint8:
        pixels = to_bytes(pixels, _white(pixels.dtype), name)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    return as_rgb(Image.fromarray(pixels), name)


def _channels_last(image: Any, name: str) -> np.ndarray:
    """Arrange an image's numbers as [height, width] or [height, width, channels]."""
    try:
        pixels = np.asarray(image.detach().cpu() if hasattr(image, "detach") else image)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array ({error}). Convert it to uint8 or float32.") from None
    if pixels.ndim == 3 and pixels.shape[2] not in CHANNELS and pixels.shape[0] in CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in CHANNELS)
    if not is_image or pixels.size == 0 or pixels.dtype.kind not in "biuf":
        raise InputError(
            f"{name} is {pixels.dtype} of shape {pixels.shape}. An image is numbers of shape "
            "[height, width], with 1, 3 or 4 channels first or last if any."
        )
    return pixels


def _white(dtype: np.dtype) -> int:
    """The value of a white pixel."""
    if dtype == np.uint16:
        return 65_535
    if dtype.kind in "bf":
        return 1
    return 255
