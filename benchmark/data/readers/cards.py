"""Tom White's photographs of SET cards, from his repository: a folder for each of the 81 cards."""

import numpy as np

from ..blocks import file_blocks
from ..entries import SourceFile
from ..finder import Files
from ..labels import Factor, labels_split_by_group
from .base import Reading, Request

DOWNLOADS = r"set-game.*\.(zip|tar|tar\.gz|tgz)"
FACTORS = (
    Factor("number", ("1", "2", "3")),
    Factor("colour", ("green", "purple", "red")),
    Factor("fill", ("empty", "striped", "solid")),
    Factor("shape", ("diamond", "oval", "squiggle")),
)
IMAGES = 13_149
_ORIGINAL_SIZE = (171, 267)
_SIZE = 128


def read(files: Files, request: Request) -> Reading:
    # Such as labelled/2-red-solid-ovals/PHOTOGRAPH_I_J.jpg. The repository has other crops elsewhere.
    card = "-".join(f"({'|'.join(factor.levels)})" for factor in FACTORS)
    images: dict[str, SourceFile] = {}
    levels: dict[str, list[int]] = {}
    for match, entry in files.matching(rf"labelled/({card}s?/[^/]+_\d+_\d+\.jpg)"):
        name, *words = (group.lower() for group in match.groups())
        images.setdefault(name, entry)
        levels[name] = [factor.levels.index(word) for factor, word in zip(FACTORS, words, strict=True)]
    if not images:
        raise files.lacks("card photographs (data/train-v2/labelled/ of tomwhite/set-game)")
    if len(images) < IMAGES:
        request.allow_part(f"{files.path} has {len(images):,} of the {IMAGES:,} images of cards")
    names = sorted(images)
    values = np.array([levels[name] for name in names], np.int8)
    photographs = np.array([name.partition("/")[2].rsplit("_", 2)[0] for name in names])
    labels = labels_split_by_group("cards", FACTORS, values, photographs, names=np.array(names))
    blocks = file_blocks({row: images[name] for row, name in enumerate(names)}, _SIZE, _ORIGINAL_SIZE)
    return Reading(labels, blocks, _SIZE, partial=len(images) < IMAGES)
