"""`room`: fewdiv's own rendered data set, an object standing in a room."""

import colorsys
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from .blocks import Block
from .labels import Factor, Labels, grid_labels
from .solids import UP, Solid, capsule, cube, cylinder, dot, sphere

NAME = "room"
IMAGE_SIZE = 64
# Stands for the pixels in the fingerprint, which would otherwise hang on each machine's rounding.
# A change to the look needs a new number here and new versions of the room suites.
RENDERER_VERSION = 1

# The floor is y = 0, and the object stands on it at the origin.
SUPERSAMPLING = 2
ROOM_HALF_WIDTH, WALL_HEIGHT = 7.0, 2.6
CAMERA_DISTANCE, CAMERA_HEIGHT, LOOK_AT_HEIGHT, HALF_VIEW = 6.2, 2.4, 1.15, 0.46
LIGHT = np.array([[0.52], [0.70], [0.49]], np.float32)
AMBIENT = 0.45
SHAPES: dict[str, Solid] = {"cube": cube, "cylinder": cylinder, "sphere": sphere, "capsule": capsule}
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


def _brightness(normal: np.ndarray) -> np.ndarray:
    return AMBIENT + (1 - AMBIENT) * np.clip(dot(normal, LIGHT) / 0.85, 0, 1)


@lru_cache(maxsize=16)
def _empty_room(degrees: float, side: int) -> tuple[np.ndarray, ...]:
    """The camera, its rays, where each meets the floor, and the layers of the room with no object."""
    angle = np.radians(degrees)
    camera = np.array([CAMERA_DISTANCE * np.sin(angle), CAMERA_HEIGHT, CAMERA_DISTANCE * np.cos(angle)])
    forward = np.array([0, LOOK_AT_HEIGHT, 0]) - camera
    forward /= np.linalg.norm(forward)
    right = np.array([np.cos(angle), 0, -np.sin(angle)])
    down, across = (np.indices((side, side)).reshape(2, -1) * 2 + 1 - side) * (HALF_VIEW / side)
    rays = forward[:, None] + right[:, None] * across - np.cross(right, forward)[:, None] * down
    rays = rays.astype(np.float32)
    origin = camera[:, None].astype(np.float32)

    to_floor = np.where(rays[1] < 0, -origin[1] / rays[1], np.inf)
    to_walls = np.where(UP > 0, np.inf, (np.sign(rays) * ROOM_HALF_WIDTH - origin) / rays)
    to_wall = to_walls.min(axis=0)
    floor = to_floor < to_wall
    wall = ~floor & (origin[1] + to_wall * rays[1] < WALL_HEIGHT)
    wall_normal = np.where(to_walls == to_wall, -np.sign(rays), 0)
    layers = np.zeros((4, side * side), np.float32)
    layers[0, floor] = _brightness(UP)
    layers[1, wall] = _brightness(wall_normal[:, wall])
    layers[3, ~floor & ~wall] = 1
    floor_points = np.where(floor, origin + to_floor * rays, np.nan)
    return origin, rays, floor_points, layers


@np.errstate(divide="ignore", invalid="ignore")
def shading_layers(shape: str, scale: float, degrees: float, size: int) -> np.ndarray:
    """Trace how much of the floor, wall, object and sky colours each pixel shows: [size, size, 4]."""
    origin, rays, floor_points, layers = _empty_room(float(degrees), size * SUPERSAMPLING)
    layers = layers.copy()
    shadow = np.isfinite(SHAPES[shape](floor_points, LIGHT, float(scale))[0])
    layers[0, shadow] = AMBIENT
    distance, normal = SHAPES[shape](origin, rays, float(scale))
    on_object = np.isfinite(distance)
    layers[:, on_object] = 0
    layers[2, on_object] = _brightness(normal[:, on_object])
    pixels = layers.reshape(4, size, SUPERSAMPLING, size, SUPERSAMPLING).mean(axis=(2, 4))
    return pixels.transpose(1, 2, 0)
