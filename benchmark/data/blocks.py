"""Turning image files and arrays into the blocks that a store is written from, a few rows at a time."""

import hashlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from ..errors import InputError
from .bad_files import damaged, explain_damage
from .entries import SourceFile, archive_entries
from .parallel import parallel_map
from .pictures import open_picture, resized
from .writer import Block

FILES_A_BLOCK = 64
ROWS_A_SLAB = 500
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


def in_slabs(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[start : start + ROWS_A_SLAB] for start in range(0, len(array), ROWS_A_SLAB))


def raw_slabs(entry: SourceFile, file: IO[bytes], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """The uint8 array that fills the rest of `file`."""
    row_bytes = math.prod(shape[1:])
    for start in range(0, shape[0], ROWS_A_SLAB):
        wanted = min(ROWS_A_SLAB, shape[0] - start) * row_bytes
        content = file.read(wanted)
        if len(content) < wanted:
            whole_images = start + len(content) // row_bytes
            raise damaged(entry, f"it ends after {whole_images:,} of {shape[0]:,} images")
        yield np.frombuffer(content, np.uint8).reshape(-1, *shape[1:])
    if file.read(1):  # reaching the end also makes gzip check its sum
        raise damaged(entry, "it goes on after its last image")


def npz_member(archive: SourceFile, name: str, stack: ExitStack) -> SourceFile:
    members = archive_entries(archive, stack)
    for member in members:
        if member.name == f"{name}.npy":
            return member
    held = ", ".join(member.name for member in members[:5])
    raise InputError(f"{archive} has no array '{name}', only {held}. Check that it is the right data set.")


def load_npy(entry: SourceFile) -> np.ndarray:
    with entry.open() as file, explain_damage(entry, ValueError):
        # Without its descriptor, from which NumPy would read past any decompression.
        return np.lib.format.read_array(SimpleNamespace(read=file.read), allow_pickle=False)


def npy_shape(entry: SourceFile) -> tuple[int, ...]:
    with entry.open() as file:
        return _npy_header(entry, file)


def npy_slabs(entry: SourceFile) -> Iterator[np.ndarray]:
    with entry.open() as file:
        yield from raw_slabs(entry, file, _npy_header(entry, file))


def _npy_header(entry: SourceFile, file: IO[bytes]) -> tuple[int, ...]:
    npy = np.lib.format
    with explain_damage(entry, ValueError):
        major_version, _ = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
    if fortran_order or dtype != np.uint8:
        raise InputError(f"{entry} does not hold uint8 images in C order. Get the original file.")
    return shape


def hdf5_slabs(entry: SourceFile, images: Any) -> Iterator[np.ndarray]:
    """The rows of an HDF5 array of images. Each chunk is inflated once."""
    step = images.chunks[0] if images.chunks else ROWS_A_SLAB
    with explain_damage(entry, OSError, RuntimeError, ValueError):
        for start in range(0, len(images), step):
            yield from in_slabs(images[start : start + step])
