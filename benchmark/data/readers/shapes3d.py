"""Shapes3D, from `3dshapes.h5` or an npz file of the same two arrays."""

import math
from collections.abc import Iterator

import numpy as np

from ...errors import InputError
from ..bad_files import explain_damage
from ..blocks import array_blocks, hdf5_slabs, load_npy, npy_shape, npy_slabs, npz_member
from ..entries import SourceFile
from ..finder import Files
from ..labels import Factor, Labels, grid_labels
from .base import Reading, Request, require_shape

DOWNLOADS = r"3dshapes\.h5\.(zip|tar|tar\.gz)"
FACTORS = (
    Factor.numbered("floor_hue", 10),
    Factor.numbered("wall_hue", 10),
    Factor.numbered("object_hue", 10),
    Factor.numbered("scale", 8),
    Factor("shape", ("cube", "cylinder", "sphere", "capsule")),
    Factor.numbered("orientation", 15),
)
TRAIN, TEST = 400_000, 50_000


def whole_labels() -> Labels:
    return grid_labels("shapes3d", FACTORS, TRAIN, TEST)


def read(files: Files, request: Request) -> Reading:
    entry = files.only(r"(3dshapes|shapes3d)\.(h5|hdf5|npz)(\.gz)?", "3dshapes.h5")
    read_arrays = _from_npz if entry.head().startswith(b"PK") else _from_hdf5
    shape, values, slabs = read_arrays(entry, files)
    levels = [len(factor.levels) for factor in FACTORS]
    require_shape(entry, "images", shape, (math.prod(levels), 64, 64, 3))
    require_shape(entry, "labels", values.shape, (shape[0], len(levels)))
    grid_rows = _grid_rows(entry, values, levels)
    blocks = ((grid_rows[rows], images, checksums) for rows, images, checksums in array_blocks(slabs))
    return Reading(whole_labels(), blocks, 64)


# The shape of the images, their labels, and the images a few at a time.
_Arrays = tuple[tuple[int, ...], np.ndarray, Iterator[np.ndarray]]


def _from_hdf5(entry: SourceFile, files: Files) -> _Arrays:
    import h5py

    with explain_damage(entry, OSError):
        file = files.stack.enter_context(h5py.File(entry.seekable(files.stack), "r"))
        images, labels = file.get("images"), file.get("labels")
        if not all(isinstance(each, h5py.Dataset) for each in (images, labels)) or images.dtype != np.uint8:
            raise InputError(f"{entry} lacks uint8 'images' or 'labels'. Check that it is 3dshapes.h5.")
        return images.shape, labels[...], hdf5_slabs(entry, images)


def _from_npz(entry: SourceFile, files: Files) -> _Arrays:
    images, labels = (npz_member(entry, name, files.stack) for name in ("images", "labels"))
    return npy_shape(images), load_npy(labels), npy_slabs(images)


def _grid_rows(entry: SourceFile, values: np.ndarray, levels: list[int]) -> np.ndarray:
    """Each image's row in the grid, going by the file's own labels. Ranks make floats exact levels."""
    ranks = [np.unique(column, return_inverse=True)[1] for column in values.T]
    if [rank.max() + 1 for rank in ranks] == levels:
        rows = np.ravel_multi_index(ranks, levels)
        if np.bincount(rows).max() == 1:
            return rows
    raise InputError(f"The labels in {entry} are not the grid of Shapes3D's factors. Get the original file.")
