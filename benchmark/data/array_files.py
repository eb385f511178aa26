"""Streaming large arrays out of raw, NumPy and HDF5 files, a few rows at a time."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from ..errors import InputError
from .bad_files import damaged, explain_damage
from .entries import SourceFile, archive_entries

ROWS_A_SLAB = 500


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
        return np.lib.format.read_array(_Stream(file), allow_pickle=False)


class _Stream:
    """Hides a file's descriptor, from which NumPy would read past any decompression."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read = file.read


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
