"""Turning image files and arrays into the blocks that a store is written from."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import InputError
from .entries import SourceFile
from .parallel import parallel_map
from .pictures import open_picture, resized
from .writer import Block

FILES_A_BLOCK = 64
_BYTES_A_BLOCK = 8_000_000


def checksums(sources: Iterable[Any]) -> np.ndarray:
    """64 bits of SHA-256 for each buffer."""
    return np.frombuffer(b"".join(hashlib.sha256(source).digest()[:8] for source in sources), "<u8")


def file_blocks(
    entries: Mapping[int, SourceFile],
    size: int,
    original: tuple[int, int] | None,
    crop: tuple[int, int, int, int] | None = None,
) -> Iterator[Block]:
    """Blocks from the image file of each row. `original` is their width and height, `crop` a Pillow box."""

    def prepare(content: bytes, entry: SourceFile) -> tuple[np.ndarray, bytes]:
        image = open_picture(content, entry)
        if original and image.size != original:
            raise InputError(
                f"{entry} is {image.width} × {image.height} pixels, where this data set's images are "
                f"{original[0]} × {original[1]}. Use the original files, not cropped or resized copies."
            )
        if crop:
            image = image.crop(crop)
        return resized(image.convert("RGB"), size), content

    return decoded_blocks(entries, prepare)


def decoded_blocks(entries: Mapping[int, Any], prepare: Callable[[Any, Any], tuple]) -> Iterator[Block]:
    """Read images on this thread, in their archive's order, and decode them on every core.

    `prepare` takes an image's content and its entry. It returns the pixels, and the bytes that stand for
    them in the fingerprint.
    """

    def batches() -> Iterator[dict[int, Any]]:
        batch = {}
        for row in sorted(entries, key=lambda row: entries[row].offset):
            batch[row] = entries[row].read()
            if len(batch) == FILES_A_BLOCK or sum(map(sys.getsizeof, batch.values())) > _BYTES_A_BLOCK:
                yield batch
                batch = {}
        if batch:
            yield batch

    def convert(batch: dict[int, Any]) -> Block:
        images, sums = [], []
        for row, content in batch.items():
            pixels, source = prepare(content, entries[row])
            images.append(pixels)
            sums.append(checksums([source]))
        return np.array(list(batch)), np.stack(images), np.concatenate(sums)

    return parallel_map(convert, batches())


def array_blocks(slabs: Iterable[np.ndarray]) -> Iterator[Block]:
    """Blocks from uint8 arrays of consecutive rows, grey [n, size, size] or RGB."""

    def convert(slab: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slab = np.ascontiguousarray(slab)
        images = slab if slab.ndim == 4 else np.repeat(slab[..., None], 3, axis=3)
        return images, checksums(slab)

    start = 0
    for images, source_checksums in parallel_map(convert, slabs):
        yield np.arange(start, start + len(images)), images, source_checksums
        start += len(images)
