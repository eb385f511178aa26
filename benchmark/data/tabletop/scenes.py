"""The factors of `tabletop`, and all that varies freely beside them."""

import colorsys
import itertools
import math

import numpy as np

from ...counter import draws
from ..labels import Factor

COUNTS = (1, 2, 3, 4)
SHAPES = ("cube", "cylinder", "sphere", "cone")
HUES = {
    "red": (0.90, 0.16, 0.18),
    "orange": (1.00, 0.52, 0.08),
    "yellow": (0.98, 0.88, 0.14),
    "green": (0.16, 0.70, 0.30),
    "blue": (0.14, 0.48, 0.95),
    "purple": (0.64, 0.28, 0.86),
}
FINISHES = ("plain", "striped", "spotted")
TABLES = ("plain", "stripes", "checks", "dots")
# Where the light comes from, in degrees round the table from the camera towards its right.
LIGHTS = {"front right": 45, "back right": 135, "back left": 225, "front left": 315}

FACTORS = (
    Factor("count", tuple(map(str, COUNTS))),
    Factor("shape", SHAPES),
    Factor("hue", tuple(HUES)),
    Factor("finish", FINISHES),
    Factor("table", TABLES),
    Factor("light", tuple(LIGHTS)),
)

# Sizes and places are in the picture, which spans −1 to 1.
_OBJECT_RADII = (0.26, 0.36)
_FARTHEST_PLACE = 0.63
_LAYOUTS_TRIED = 200


class Scenes:
    """The scenes of some rows, whose levels `values` differ at most in hue and light.

    They share `count`, `shape`, `finish` and `table`. Each array has a row for each scene.
    """

    def __init__(self, values: np.ndarray, rows: np.ndarray) -> None:
        def uniform(what: str, low: float, high: float, *shape: int) -> np.ndarray:
            numbers = np.stack([draws(math.prod(shape), "tabletop", what, row) for row in rows.tolist()])
            return (low + (high - low) * numbers / 2**64).reshape(len(rows), *shape).astype(np.float32)

        counts, shapes, hues, finishes, tables, lights = values.T
        self.count = COUNTS[counts[0]]
        self.shape = SHAPES[shapes[0]]
        self.finish = FINISHES[finishes[0]]
        self.table = TABLES[tables[0]]
        self.paint = np.array(list(HUES.values()), np.float32)[hues]  # [scenes, 3]

        corners = np.array(list(LIGHTS.values()), np.float32)[lights]
        azimuth = np.radians(corners + uniform("light azimuth", -12, 12))
        elevation = np.radians(uniform("light elevation", 34, 44))
        light = [np.sin(azimuth) * np.cos(elevation), np.sin(elevation), np.cos(azimuth) * np.cos(elevation)]
        self.light = np.stack(light, axis=1)  # [scenes, 3], a unit vector towards the light
        self.camera_pitch = np.radians(uniform("camera pitch", 36, 50))  # below the horizontal
        self.half_view = uniform("half view", 0.16, 0.24)  # the tangent of half the camera's field of view

        cloth = map(
            colorsys.hsv_to_rgb,
            uniform("cloth hue", 0, 1),
            uniform("cloth saturation", 0.04, 0.18),
            uniform("cloth value", 0.84, 1.0),
        )
        self.cloth = np.array(list(cloth), np.float32)  # [scenes, 3], the table's colour
        self.pattern_angle = uniform("pattern angle", 0, 2 * np.pi)
        self.pattern_period = uniform("pattern period", 0.42, 0.60)
        self.pattern_phase = uniform("pattern phase", 0, 2 * np.pi, 2)

        self.radii = uniform("radii", *_OBJECT_RADII, self.count)  # of spheres around the objects
        layouts = uniform("places", -_FARTHEST_PLACE, _FARTHEST_PLACE, _LAYOUTS_TRIED, self.count, 2)
        self.places = _first_clear_layout(layouts, self.radii)  # [scenes, count, 2]: rightwards and downwards
        self.turns = uniform("turns", 0, 2 * np.pi, self.count)  # radians about the vertical


def _first_clear_layout(layouts: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Of each scene's layouts, the first in which no object hides another, or else the least crowded."""
    overlap = np.zeros(layouts.shape[:2], np.float32)
    for first, second in itertools.combinations(range(radii.shape[1]), 2):
        distance = np.linalg.norm(layouts[:, :, first] - layouts[:, :, second], axis=-1)
        overlap = np.maximum(overlap, radii[:, [first]] + radii[:, [second]] - distance)
    return layouts[np.arange(len(layouts)), overlap.argmin(axis=1)]
