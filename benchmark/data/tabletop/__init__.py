"""`tabletop`: fewdiv's second rendered data set, one to four objects anywhere on a tablecloth."""

from collections.abc import Iterator

import numpy as np

from ..blocks import Block, parallel_map
from ..labels import Labels, choose_val, grid_values
from .renderer import IMAGE_SIZE, render
from .scenes import FACTORS, Scenes

NAME = "tabletop"
# Stands for the pixels in the fingerprint, which would otherwise hang on each machine's rounding.
# A change to the look needs a new number here, a new fingerprint in the catalog and new suite versions.
RENDERER_VERSION = 1
# Each combination of levels is shown in this many training scenes, and in one test scene.
TRAINING_SCENES = 3
_IMAGES_A_BLOCK = 12


def tabletop_labels() -> Labels:
    combinations = grid_values(FACTORS)
    values = np.tile(combinations, (TRAINING_SCENES + 1, 1))
    train, test = np.split(np.arange(len(values)), [TRAINING_SCENES * len(combinations)])
    return Labels(FACTORS, values, train, choose_val(train), test)


def tabletop_blocks(labels: Labels) -> Iterator[Block]:
    """The images of both splits, rendered on every core."""

    def block(rows: np.ndarray) -> Block:
        return rows, render(Scenes(labels.values[rows], rows)), np.full(len(rows), RENDERER_VERSION)

    return parallel_map(block, _alike(labels.values))


def render_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """uint8 images [n, 64, 64, 3] for factor levels [n, factors]. A row's number decides all else.

    Example:
        labels = tabletop_labels()
        render_rows(labels.values[labels.test[::500]], labels.test[::500])
    """
    images = np.empty((len(rows), IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    for batch in _alike(values):
        images[batch] = render(Scenes(values[batch], rows[batch]))
    return images


def _alike(values: np.ndarray) -> Iterator[np.ndarray]:
    """Batches of places in `values` that differ at most in hue and light, and so are traced together."""
    count, shape, _, finish, table, _ = values.T
    _, group_of = np.unique(np.stack([count, shape, finish, table], axis=1), axis=0, return_inverse=True)
    for group in range(group_of.max() + 1):
        places = np.flatnonzero(group_of == group)
        yield from np.split(places, range(_IMAGES_A_BLOCK, len(places), _IMAGES_A_BLOCK))
