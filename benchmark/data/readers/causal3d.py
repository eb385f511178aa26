"""Causal3DIdent, from its two tar archives or their folders."""

import numpy as np

from ...errors import InputError
from ..blocks import file_blocks, load_npy
from ..entries import SourceFile
from ..finder import Files
from ..labels import Factor, Labels, choose_val, equal_width_bins
from .base import Reading, Request, require_shape

DOWNLOADS = r"(train|test)set\.(zip|tar|tar\.gz|tgz)"
BINS = 10
FACTORS = tuple(
    Factor.numbered(name, BINS)
    for name in (
        *("x", "y", "z", "rotation_1", "rotation_2", "rotation_3"),
        *("spotlight_position", "object_hue", "spotlight_hue", "background_hue"),
    )
)
CLASSES = 7
IMAGES_A_CLASS = {"trainset": 36_000, "testset": 3_600}


def read(files: Files, request: Request) -> Reading:
    train, train_values = _split(files, "trainset", request)
    test, test_values = _split(files, "testset", request)
    images = train | test
    values = np.concatenate([train_values, test_values])
    train_rows, test_rows = np.split(np.arange(len(images)), [len(train)])
    labels = Labels(FACTORS, values, train_rows, choose_val(train_rows), test_rows, np.array(list(images)))
    blocks = file_blocks(dict(enumerate(images.values())), 128, original=(224, 224))
    return Reading(labels, blocks, 128, partial=len(images) < CLASSES * sum(IMAGES_A_CLASS.values()))


def _split(files: Files, split: str, request: Request) -> tuple[dict[str, SourceFile], np.ndarray]:
    """The images of a split by name, and their levels. An image's name gives its row in the latents."""
    per_class = IMAGES_A_CLASS[split]
    latents = np.concatenate([_latents(files, split, shape, per_class) for shape in range(CLASSES)])
    values = np.stack([equal_width_bins(column, BINS) for column in latents.T], axis=1).astype(np.int8)
    found: dict[int, SourceFile] = {}
    for match, entry in files.matching(rf"{split}/images_([0-{CLASSES - 1}])/(\d+)\.png"):
        shape, number = int(match[1]), int(match[2])
        if number >= per_class:
            raise InputError(
                f"{entry} has no row among the {per_class:,} latents of its class. Get a clean copy."
            )
        found.setdefault(shape * per_class + number, entry)
    if len(found) < len(values):
        request.allow_part(f"{files.path} has {len(found):,} of the {len(values):,} images of {split}")
    rows = sorted(found)
    digits = len(str(per_class))
    names = (f"{split}/images_{row // per_class}/{row % per_class:0{digits}}.png" for row in rows)
    return {name: found[row] for name, row in zip(names, rows, strict=True)}, values[rows]


def _latents(files: Files, split: str, shape: int, count: int) -> np.ndarray:
    name = f"{split}/raw_latents_{shape}.npy"
    entry = files.first(name, f"{name} (from {split}.tar.gz)")
    latents = load_npy(entry)
    require_shape(entry, "latents", latents.shape, (count, len(FACTORS)))
    if latents.dtype.kind != "f" or not np.isfinite(latents).all():
        raise InputError(f"{entry} holds values that are not finite numbers. Get the file again.")
    return latents
