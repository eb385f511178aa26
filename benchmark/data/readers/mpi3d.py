"""MPI3D-toy, from `mpi3d_toy.npz` or the `images.npy` in it. The file has no labels: its rows are a grid."""

import math
import re
from dataclasses import replace

from ...errors import InputError
from ..blocks import array_blocks, npy_shape, npy_slabs, npz_member
from ..finder import Files
from ..labels import Factor, Labels, grid_labels
from .base import Reading, Request, require_shape

DOWNLOADS = r"mpi3d_toy\.(zip|tar|tar\.gz)"
GRID = (
    Factor("colour", ("white", "green", "red", "blue", "brown", "olive")),
    Factor("shape", ("cone", "cube", "cylinder", "hexagonal", "pyramid", "sphere")),
    Factor("size", ("small", "large")),
    Factor("camera_height", ("top", "centre", "bottom")),
    Factor("background", ("purple", "sea green", "salmon")),
    Factor.numbered("horizontal_axis", 40),
    Factor.numbered("vertical_axis", 40),
)
TRAIN, TEST = 1_000_000, 30_000
_STEPS_A_LEVEL = 4
_OLD_ROWS = 460_800


def whole_labels() -> Labels:
    labels = grid_labels("mpi3d", GRID, TRAIN, TEST)
    labels.values[:, -2:] //= _STEPS_A_LEVEL
    axes = (Factor.numbered(axis.name, len(axis.levels) // _STEPS_A_LEVEL) for axis in GRID[-2:])
    return replace(labels, factors=(*GRID[:-2], *axes))


def read(files: Files, request: Request) -> Reading:
    # MPI3D's other variants have the same shape, so only a name tells them apart.
    other = r"mpi3d[_-]?(real|complex)[^/]*|real3d[^/]*"
    entry = files.only(rf"(mpi3d_toy\.np[zy]|(?!{other})[^/]*/images\.npy)(\.gz)?", "mpi3d_toy.npz")
    if re.search(rf"/({other})(/images\.npy)?$", entry.path, re.IGNORECASE):
        raise InputError(f"{entry} is another variant of MPI3D. The suites need mpi3d_toy.npz.")
    images = npz_member(entry, "images", files.stack) if entry.head().startswith(b"PK") else entry
    shape = npy_shape(images)
    if shape[:1] == (_OLD_ROWS,):
        raise InputError(
            f"{entry} is the older MPI3D, of {_OLD_ROWS:,} images with 4 colours and 4 shapes. The suites "
            "need the one of 1,036,800: run `fewdiv data get mpi3d`."
        )
    require_shape(entry, "images", shape, (math.prod(len(factor.levels) for factor in GRID), 64, 64, 3))
    return Reading(whole_labels(), array_blocks(npy_slabs(images)), 64)
