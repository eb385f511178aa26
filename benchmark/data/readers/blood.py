"""White blood cells (Acevedo et al. 2020), with WBCAtt's attributes and split (Tsutsui et al. 2023)."""

import csv
import hashlib
from collections import Counter
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ..blocks import file_blocks
from ..entries import SourceFile, numbered_lines
from ..finder import Files
from ..labels import Factor, Labels
from .base import Reading, Request

DOWNLOADS = r"(pbc_dataset|wbcatt|blood).*\.(zip|tar|tar\.gz|tgz)|pbc_attr_v1_(train|val|test)\.csv"
_NUCLEI = (
    *("irregular", "segmented-bilobed", "segmented-multilobed"),
    *("unsegmented-band", "unsegmented-indented", "unsegmented-round"),
)
# WBCAtt's other seven attributes mostly follow the cell type. They are left out, since `val` asks about
# every factor that is stored.
FACTORS = (
    Factor("label", ("Basophil", "Eosinophil", "Lymphocyte", "Monocyte", "Neutrophil")),
    Factor("cell_size", ("small", "big")),
    Factor("cell_shape", ("round", "irregular")),
    Factor("nucleus_shape", _NUCLEI),
    Factor("cytoplasm_vacuole", ("no", "yes")),
)
IMAGES = 10_298
_SIZE = 128


class _Cell(NamedTuple):
    split: str
    levels: list[int]


def read(files: Files, request: Request) -> Reading:
    cells = _cells(files)
    images: dict[str, SourceFile] = {}
    for match, entry in files.matching(r"([a-z]+_\d+)\.jpg"):
        name = f"{match[1].upper()}.jpg"
        if name in cells:  # three more cell types have images and no attributes
            images.setdefault(name, entry)
    if not images:
        raise files.lacks("images of white blood cells (PBC_dataset_normal_DIB, or its zip)")
    if len(images) < IMAGES:
        request.allow_part(f"{files.path} has {len(images):,} of the {IMAGES:,} labelled images of blood")

    names = sorted(images)
    values = np.array([cells[name].levels for name in names], np.int8)
    # The makers' splits share some images. Every copy goes to training, where it can inflate no score.
    copies = _copies(images)
    splits = np.array(["train" if name in copies else cells[name].split for name in names])
    train, val, test = map(np.flatnonzero, (splits != "test", splits == "val", splits == "test"))
    labels = Labels(FACTORS, values, train, val, test, np.array(names))
    # The photographs' sizes differ by a few pixels.
    blocks = file_blocks({row: images[name] for row, name in enumerate(names)}, _SIZE, original=None)
    return Reading(labels, blocks, _SIZE, partial=len(images) < IMAGES)


def _cells(files: Files) -> dict[str, _Cell]:
    """The rows of WBCAtt's three tables, by the name of their image."""
    cells = {}
    for split in ("train", "val", "test"):
        table = files.first(rf"pbc_attr_v1_{split}\.csv", f"pbc_attr_v1_{split}.csv (of apple2373/wbcatt)")
        lines = numbered_lines(table.read())
        rows = csv.DictReader(text for _, text in lines)
        for (line, _), row in zip(lines[1:], rows, strict=False):
            try:
                levels = [factor.levels.index(row[factor.name]) for factor in FACTORS]
                cells[row["img_name"]] = _Cell(split, levels)
            except (KeyError, ValueError):
                raise InputError(
                    f"Line {line:,} of {table} is not an image with WBCAtt's attributes. The file is cut "
                    "off or changed; get it again."
                ) from None
    return cells


def _copies(images: dict[str, SourceFile]) -> set[str]:
    """The names of the files that have the same content as another."""
    in_reading_order = sorted(images, key=lambda name: images[name].offset)
    digests = {name: hashlib.sha256(images[name].read()).digest() for name in in_reading_order}
    counts = Counter(digests.values())
    return {name for name, digest in digests.items() if counts[digest] > 1}
