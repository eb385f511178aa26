"""Cars3D (Reed et al. 2015), from a MATLAB file for each car."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from ...errors import InputError
from ..bad_files import explain_damage
from ..blocks import checksums
from ..entries import SourceFile
from ..finder import Files
from ..labels import Factor, Labels, grid_values, labels_split_by_group
from ..pictures import resized
from ..writer import Block
from .base import Reading, Request, require_shape

DOWNLOADS = r"(nips2015-analogy-data|cars3d).*\.(zip|tar|tar\.gz|tgz)"
_UNUSED_NUMBERS = (55, 76, 77, 82, 84, 99, 105, 106, 117, 129, 134, 140, 143, 147, 185, 197)
CARS = tuple(number for number in range(1, 200) if number not in _UNUSED_NUMBERS)
# Copies of one model (the first three pairs) and repaints of one. They are neither in `val` nor tested.
LOOKALIKES = ((31, 123), (169, 172), (13, 59), (121, 122), (81, 198), (184, 187), (167, 188, 193))
AZIMUTH = Factor("azimuth", tuple(f"{degrees}°" for degrees in range(0, 360, 15)))
ELEVATION = Factor("elevation", ("0°", "6°", "12°", "18°"))
_VIEWS = len(AZIMUTH.levels) * len(ELEVATION.levels)
_ORIGINAL_SIZE, _SIZE = 128, 64


def whole_labels() -> Labels:
    return _labels(list(CARS))


def read(files: Files, request: Request) -> Reading:
    entries: dict[int, SourceFile] = {}
    for match, entry in files.matching(r"car_(\d{3})_mesh\.mat(\.gz)?"):
        entries.setdefault(int(match[1]), entry)
    cars = [car for car in CARS if car in entries]
    if not cars:
        raise files.lacks("Cars3D files (car_001_mesh.mat and so on, from nips2015-analogy-data.tar.gz)")
    if len(cars) < len(CARS):
        request.allow_part(f"{files.path} has {len(cars)} of the {len(CARS)} cars")
    blocks = _blocks([entries[car] for car in cars])
    return Reading(_labels(cars), blocks, _SIZE, partial=len(cars) < len(CARS))


def _labels(cars: list[int]) -> Labels:
    factors = Factor("car", tuple(map(str, cars))), AZIMUTH, ELEVATION
    car_of_row = np.repeat(cars, _VIEWS)
    train_only = np.isin(car_of_row, np.concatenate(LOOKALIKES))
    return labels_split_by_group("cars3d", factors, grid_values(factors), car_of_row, train_only=train_only)


def _blocks(entries: list[SourceFile]) -> Iterator[Block]:
    for index, entry in sorted(enumerate(entries), key=lambda numbered: numbered[1].offset):
        views = _views(entry)
        images = np.stack([resized(Image.fromarray(view), _SIZE) for view in views])
        yield index * _VIEWS + np.arange(_VIEWS), images, checksums(views)


def _views(entry: SourceFile) -> np.ndarray:
    """One car's images, [azimuths × elevations, size, size, 3]."""
    from scipy.io import loadmat

    content = io.BytesIO(entry.read())
    with explain_damage(entry, Exception):  # SciPy's parser has no one error for a damaged file
        images = loadmat(content, variable_names=["im"]).get("im")
    if images is None or images.dtype != np.uint8:
        raise InputError(f"{entry} has no uint8 array 'im'. Get the original file.")
    image_shape = _ORIGINAL_SIZE, _ORIGINAL_SIZE, 3
    require_shape(entry, "images", images.shape, (*image_shape, len(AZIMUTH.levels), len(ELEVATION.levels)))
    return np.ascontiguousarray(images.transpose(3, 4, 0, 1, 2)).reshape(_VIEWS, *image_shape)
