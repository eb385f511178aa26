"""A user's images, whether files or arrays, as the blocks of a store."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, get_args

import numpy as np
from PIL import Image

from ..data.blocks import Block, decoded_blocks
from ..data.entries import SourceFile
from ..data.pictures import as_rgb, check_size, open_picture, resized, to_bytes, upright
from ..data.store import Kind
from ..errors import InputError, unknown

IMAGE_SIZES = range(16, 1025)
IMAGES_SAMPLED_FOR_SIZE = 16
_LARGEST_DEFAULT_SIZE = 128
CHANNELS = (1, 3, 4)


@dataclass(frozen=True, slots=True, eq=False)
class HeldImage:
    """An array, a tensor or a Pillow image in a user's sequence. It is read as a `SourceFile` is."""

    images: Any
    index: int
    offset = 0  # any order of reading will do

    def __str__(self) -> str:
        return f"Image {self.index}"

    def read(self) -> Any:
        return self.images[self.index]


ImageSource = SourceFile | HeldImage


def image_blocks(images: Sequence[ImageSource], size: int) -> Iterator[Block]:
    """Decode all images, `size` pixels square."""

    def prepare(content: Any, source: ImageSource) -> tuple[np.ndarray, bytes]:
        picture = as_picture(content, source)
        if isinstance(source, HeldImage):  # it has no file to fingerprint
            content = str(picture.size).encode() + picture.tobytes()
        return resized(picture, size), content

    return decoded_blocks(dict(enumerate(images)), prepare)


def natural_size(sample: Iterable[Image.Image]) -> int:
    """The side to store images at: the longest among a sample, so that small ones are not blown up."""
    longest = max((max(picture.size) for picture in sample), default=0)
    return min(max(longest, IMAGE_SIZES[0]), _LARGEST_DEFAULT_SIZE)


def check_description(image_size: int | None, kind: str) -> None:
    """Refuse a side to store images at, or a kind of images, that a user cannot have."""
    if image_size is not None and not (isinstance(image_size, Integral) and image_size in IMAGE_SIZES):
        raise InputError(f"The image size must be a whole number from 16 to 1,024, not {image_size}.")
    if kind not in get_args(Kind):
        raise unknown("kind", kind, get_args(Kind))


def as_picture(image: Any, name: object) -> Image.Image:
    """Turn the content of a file, an array, a tensor or a Pillow image into an upright RGB picture."""
    if isinstance(name, SourceFile):
        return as_rgb(open_picture(image, name), name)
    if isinstance(image, Image.Image):
        check_size(image.width, image.height, name)
        return as_rgb(upright(image.copy()), name)
    pixels = _channels_last(image, name)
    check_size(pixels.shape[1], pixels.shape[0], name)
    if pixels.dtype != np.uint8:
        white = 1 if pixels.dtype.kind in "bf" else 65_535 if pixels.dtype == np.uint16 else 255
        pixels = to_bytes(pixels, white, name)
    return as_rgb(Image.fromarray(pixels), name)


def _channels_last(image: Any, name: object) -> np.ndarray:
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
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
