"""Li and Mandt's game characters, put together from the sprite sheets in their repository."""

import hashlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from ...counter import draws
from ..blocks import checksums
from ..finder import Files
from ..labels import Factor, Labels, grid_values, labels_split_by_group
from ..pictures import open_picture
from ..writer import Block
from .base import Reading, Request, require_shape

DOWNLOADS = r"sprites.*\.(zip|tar|tar\.gz|tgz)"
LAYERS = ("body", "bottomwear", "topwear", "hair")  # from the bottom up; the shoes lie over them
STYLES = 6
# Each action's row in a sheet when it faces left, and its number of frames. Front and right are below.
ACTIONS = {"spellcast": (1, 7), "walk": (9, 9), "slash": (13, 6)}
DIRECTIONS = ("left", "front", "right")
_SHOES = "shoes/1.png"
_SHEET_SIZE = (832, 1344)
_SIZE = 64


def whole_labels() -> Labels:
    """One image of each character in each action and direction. A character is on one side of a split."""
    factors = (
        *(Factor.numbered(layer, STYLES) for layer in LAYERS),
        Factor("action", tuple(ACTIONS)),
        Factor("direction", DIRECTIONS),
    )
    values = grid_values(factors)
    characters = np.arange(len(values)) // (len(ACTIONS) * len(DIRECTIONS))
    return labels_split_by_group("sprites", factors, values, characters)


def read(files: Files, request: Request) -> Reading:
    names = [f"{layer}/{style}.png" for layer in LAYERS for style in range(STYLES)]
    sheets = {name: _sheet(files, name) for name in (*names, _SHOES)}
    labels = whole_labels()
    return Reading(labels, _blocks(labels.values, sheets), _SIZE)


def _sheet(files: Files, name: str) -> Image.Image:
    entry = files.first(name, f"sprite sheet {name} (of YingzhenLi/Sprites)")
    sheet = open_picture(entry.read(), entry)
    require_shape(entry, "a sheet", sheet.size, _SHEET_SIZE)
    return sheet.convert("RGBA")


def _blocks(values: np.ndarray, sheets: dict[str, Image.Image]) -> Iterator[Block]:
    digests = {name: hashlib.sha256(sheet.tobytes()).hexdigest() for name, sheet in sheets.items()}
    random_numbers = draws(len(values), "frame", "sprites").tolist()
    for row, (*styles, action, direction) in enumerate(values.tolist()):
        names = [f"{layer}/{style}.png" for layer, style in zip(LAYERS, styles, strict=True)] + [_SHOES]
        first_row, frames = list(ACTIONS.values())[action]
        frame = 1 + random_numbers[row] % (frames - 1)  # in frame 0 every action is standing still
        image = _composite([sheets[name] for name in names], first_row + direction, frame)
        source = f"{[digests[name] for name in names]} {first_row + direction} {frame}".encode()
        yield np.array([row]), image[None], checksums([source])


def _composite(sheets: list[Image.Image], row: int, column: int) -> np.ndarray:
    """One cell of each sheet, laid over black."""
    cell = column * _SIZE, row * _SIZE, (column + 1) * _SIZE, (row + 1) * _SIZE
    image = Image.new("RGBA", (_SIZE, _SIZE), "black")
    for sheet in sheets:
        image = Image.alpha_composite(image, sheet.crop(cell))
    return np.asarray(image.convert("RGB"))
