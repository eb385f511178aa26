"""miniImageNet, from its three pickles."""

import numpy as np

from ...errors import InputError
from ..blocks import array_blocks, in_slabs
from ..entries import SourceFile
from ..finder import Files
from ..plain_pickle import load_plain
from .base import Reading, Request, require_shape
from .controls import class_labels, shortfall

DOWNLOADS = r"mini-?imagenet.*"
_FILES = {"train": "train", "val": "val(idation)?", "test": "test"}
_SIZE = 84


def read(files: Files, request: Request) -> Reading:
    entries = {
        split: files.first(rf"mini-imagenet-cache-{pattern}\.pkl(\.gz)?", f"mini-imagenet-cache-{split}*.pkl")
        for split, pattern in _FILES.items()
    }
    parts = {split: _part(entry) for split, entry in entries.items()}
    classes = [name for _, names in parts.values() for name in names]
    splits = [split for split, (_, names) in parts.items() for _ in names]
    labels = class_labels("class", classes, splits, files.path, None)
    if problem := shortfall(labels):
        request.allow_part(f"{files.path} has {problem}")
    slabs = (slab for images, _ in parts.values() for slab in in_slabs(images))
    return Reading(labels, array_blocks(slabs), _SIZE, partial=bool(problem))


def _part(entry: SourceFile) -> tuple[np.ndarray, list[str]]:
    """A pickle's images, and the class of each."""
    content = load_plain(entry)
    try:
        images = content["image_data"]
        pairs = sorted((int(row), str(name)) for name, rows in content["class_dict"].items() for row in rows)
        listed_rows = [row for row, _ in pairs]
        valid = images.dtype == np.uint8 and listed_rows == list(range(len(images)))
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        valid = False
    if not valid:
        raise InputError(
            f"{entry} does not hold uint8 'image_data' and a 'class_dict' that lists each of its rows once. "
            "Get the original file."
        )
    require_shape(entry, "images", images.shape, (len(images), _SIZE, _SIZE, 3))
    return images, [name for _, name in pairs]
