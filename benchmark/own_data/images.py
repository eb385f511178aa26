"""A user's images, whether files or arrays, as the blocks of a store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from PIL import Image, ImageOps

from ..data.blocks import FILES_A_BLOCK, checksums, decoded_blocks
from ..data.entries import SourceFile
from ..data.parallel import parallel_map
from ..data.pictures import as_rgb, check_size, open_picture, resized, to_bytes
from ..data.writer import Block
from ..errors import InputError

_CHANNELS = (1, 3, 4)


class Pictures(Protocol):
    def picture(self, row: int) -> Image.Image: ...

    def blocks(self, size: int) -> Iterator[Block]: ...


@dataclass(frozen=True)
class FilePictures:
    entries: Sequence[SourceFile]

    def picture(self, row: int) -> Image.Image:
        return open_picture(self.entries[row].read(), self.entries[row])

    def blocks(self, size: int) -> Iterator[Block]:
        def prepare(content: bytes, entry: SourceFile) -> np.ndarray:
            return resized(as_rgb(open_picture(content, entry), entry), size)

        return decoded_blocks(dict(enumerate(self.entries)), prepare)


@dataclass(frozen=True)
class ArrayPictures:
    images: Any  # indexed by row: arrays, tensors or Pillow images

    def picture(self, row: int) -> Image.Image:
        return _picture(self.images[row], f"Image {row}")

    def blocks(self, size: int) -> Iterator[Block]:
        def convert(batch: dict[int, Any]) -> Block:
            pixels, sums = [], []
            for row, image in batch.items():
                picture = _picture(image, f"Image {row}")
                pixels.append(resized(picture, size))
                sums.append(checksums([str(picture.size).encode() + picture.tobytes()]))
            return np.array(list(batch)), np.stack(pixels), np.concatenate(sums)

        rows = range(len(self.images))
        # The user's container is indexed on this thread alone.
        batches = (
            {row: self.images[row] for row in rows[start : start + FILES_A_BLOCK]}
            for start in rows[::FILES_A_BLOCK]
        )
        return parallel_map(convert, batches)


def _picture(image: Any, name: str) -> Image.Image:
    if isinstance(image, Image.Image):
        check_size(*image.size, name)
        return as_rgb(ImageOps.exif_transpose(image) or image, name)
    try:
        pixels = np.asarray(image.detach().cpu() if hasattr(image, "detach") else image)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array ({error}). Convert it to uint8 or float32.") from None
    if pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS and pixels.shape[0] in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in _CHANNELS)
    if not is_image or not pixels.size or pixels.dtype.kind not in "biuf":
        raise InputError(
            f"{name} is {pixels.dtype} of shape {pixels.shape}. An image is numbers of shape "
            "[height, width], with 1, 3 or 4 channels first or last if any."
        )
    check_size(pixels.shape[1], pixels.shape[0], name)
    if pixels.dtype != np.uint8:
        top = 65_535 if pixels.dtype == np.uint16 else 1 if pixels.dtype.kind in "bf" else 255
        pixels = to_bytes(pixels, top, name)
    return as_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels), name)
