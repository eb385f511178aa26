"""`room`: fewdiv's own rendered data set, an object standing in a room."""

import colorsys
from collections.abc import Iterator

import numpy as np

from .labels import Factor, Labels, grid_labels
from .raytracer import SHAPES, shading_layers
from .writer import Block

NAME = "room"
IMAGE_SIZE = 64
# Stands for the pixels in the fingerprint, which would otherwise hang on each machine's rounding.
# A change to the look needs a new number here and new versions of the room suites.
RENDERER_VERSION = 1

HUES = np.array([colorsys.hsv_to_rgb(level / 10, 1, 1) for level in range(10)], np.float32)
SKY = np.array([0.62, 0.84, 0.97], np.float32)
SCALES = np.linspace(0.75, 1.25, 8)
ORIENTATIONS = np.linspace(-30, 30, 15)

FACTORS = (
    Factor.numbered("floor_hue", len(HUES)),
    Factor.numbered("wall_hue", len(HUES)),
    Factor.numbered("object_hue", len(HUES)),
    Factor.numbered("scale", len(SCALES)),
    Factor("shape", tuple(SHAPES)),
    Factor.numbered("orientation", len(ORIENTATIONS)),
)


def room_labels() -> Labels:
    return grid_labels(NAME, FACTORS, train=24_000, test=8_000)


def render(values: np.ndarray) -> np.ndarray:
    """uint8 images for rows of factor levels. Each geometry is traced once and coloured by look-up."""
    images = np.empty((len(values), IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    for scale, shape, orientation in np.unique(values[:, 3:], axis=0):
        rows = np.flatnonzero((values[:, 3:] == (scale, shape, orientation)).all(axis=1))
        layers = shading_layers(list(SHAPES)[shape], SCALES[scale], ORIENTATIONS[orientation], IMAGE_SIZE)
        sky = np.broadcast_to(SKY, (len(rows), 1, 3))
        colours = np.concatenate([HUES[values[rows, :3]], sky], axis=1)  # of the floor, wall, object and sky
        pixels = layers.reshape(-1, 4) @ (255 * colours) + np.float32(0.5)
        images[rows] = pixels.reshape(-1, IMAGE_SIZE, IMAGE_SIZE, 3)
    return images


def room_blocks(labels: Labels) -> Iterator[Block]:
    """The images of both splits, a geometry at a time."""
    rows = np.concatenate([labels.train, labels.test])
    geometries = rows % (len(SCALES) * len(SHAPES) * len(ORIENTATIONS))
    for geometry in np.unique(geometries):
        block = rows[geometries == geometry]
        yield block, render(labels.values[block]), np.full(len(block), RENDERER_VERSION)
