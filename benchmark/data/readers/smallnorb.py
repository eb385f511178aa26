"""SmallNORB's left camera, from its six binary matrix files."""

import math
from collections.abc import Iterator
from typing import IO

import numpy as np

from ...errors import InputError
from ..bad_files import damaged
from ..blocks import array_blocks, raw_slabs
from ..entries import SourceFile
from ..finder import Files
from ..labels import Factor, Labels, choose_val
from .base import Reading, Request, require_shape

DOWNLOADS = r"smallnorb.*"
FACTORS = (
    Factor("category", ("animal", "human", "plane", "truck", "car")),
    Factor.numbered("instance", 5),
    Factor.numbered("azimuth", 18),
    Factor.numbered("elevation", 9),
    Factor.numbered("lighting", 6),
)
_INSTANCES = {"training": (4, 6, 7, 8, 9), "testing": (0, 1, 2, 3, 5)}
_BYTES_MAGIC, _INTEGERS_MAGIC = 0x1E3D4C55, 0x1E3D4C54
_SIZE = 96


def read(files: Files, request: Request) -> Reading:
    def find(split: str, kind: str) -> SourceFile:
        return files.first(
            rf"smallnorb[^/]*-{split}-{kind}\.mat(\.gz)?", f"smallnorb-…-{split}-{kind}.mat.gz"
        )

    count = math.prod(len(factor.levels) for factor in FACTORS)
    pixels = [find(split, "dat") for split in _INSTANCES]
    values = np.concatenate(
        [_values(find(split, "cat"), find(split, "info"), split, count) for split in _INSTANCES]
    )
    train = np.arange(count)
    # The test split is made of unseen toys, and so is val.
    labels = Labels(FACTORS, values, train, choose_val(train, values[:count, 1]), train + count)
    return Reading(labels, array_blocks(_left_camera(pixels, count)), _SIZE)


def _values(categories: SourceFile, info: SourceFile, split: str, count: int) -> np.ndarray:
    instance, elevation, azimuth, lighting = _integers(info, (count, 4)).T
    toy = np.select([instance == each for each in _INSTANCES[split]], range(5), -1)
    values = np.stack([_integers(categories, (count,)), toy, azimuth // 2, elevation, lighting], axis=1)
    in_range = (values >= 0) & (values < [len(factor.levels) for factor in FACTORS])
    if not in_range.all() or len(np.unique(values, axis=0)) < count:
        raise InputError(f"{info} and {categories.name} are not SmallNORB's {split} labels. Get them again.")
    return values.astype(np.int8)


def _integers(entry: SourceFile, shape: tuple[int, ...]) -> np.ndarray:
    with entry.open() as file:
        _check_header(entry, file, _INTEGERS_MAGIC, shape)
        content = file.read()
    if len(content) != 4 * math.prod(shape):
        raise damaged(entry, f"it holds {len(content):,} bytes of labels, not {4 * math.prod(shape):,}")
    return np.frombuffer(content, "<i4").reshape(shape)


def _left_camera(entries: list[SourceFile], count: int) -> Iterator[np.ndarray]:
    shape = (count, 2, _SIZE, _SIZE)
    for entry in entries:
        with entry.open() as file:
            _check_header(entry, file, _BYTES_MAGIC, shape)
            yield from (pairs[:, 0] for pairs in raw_slabs(entry, file, shape))


def _check_header(entry: SourceFile, file: IO[bytes], magic: int, shape: tuple[int, ...]) -> None:
    """Check a matrix's header: a magic number, the number of axes, and at least three sizes."""
    length = 4 * (2 + max(3, len(shape)))
    header = np.frombuffer(file.read(length).ljust(length, b"\0"), "<i4").tolist()
    if header[:2] != [magic, len(shape)]:
        raise InputError(f"{entry} is not the SmallNORB matrix that its name says. Get the file again.")
    require_shape(entry, "a matrix", tuple(header[2 : 2 + len(shape)]), shape)
