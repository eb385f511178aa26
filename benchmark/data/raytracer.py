"""Traces the geometry of `room`. The floor is y = 0, and the object stands on it at the origin."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

# Vectors are [3, rays]. A hit is the distance along each ray (inf for a miss) and the normal there.
Hit = tuple[np.ndarray, np.ndarray]

SUPERSAMPLING = 2
ROOM_HALF_WIDTH, WALL_HEIGHT = 7.0, 2.6
CAMERA_DISTANCE, CAMERA_HEIGHT, LOOK_AT_HEIGHT, HALF_VIEW = 6.2, 2.4, 1.15, 0.46
LIGHT = np.array([[0.52], [0.70], [0.49]], np.float32)
UP = np.array([[0], [1], [0]], np.float32)
AMBIENT = 0.45


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(axis=0)


def _nearest(*hits: Hit) -> Hit:
    distance, normal = hits[0]
    for other, other_normal in hits[1:]:
        normal = np.where(other < distance, other_normal, normal)
        distance = np.minimum(other, distance)
    return distance, normal


def _round(offset: np.ndarray, ray: np.ndarray, radius: float) -> Hit:
    """Where rays from `offset` first come within `radius` of the origin."""
    a, b = _dot(ray, ray), _dot(offset, ray)
    distance = (-b - np.sqrt(b * b - a * (_dot(offset, offset) - radius**2))) / a
    return np.where(distance > 0, distance, np.inf), (offset + distance * ray) / radius


def _tube(origin: np.ndarray, ray: np.ndarray, radius: float, bottom: float, top: float) -> Hit:
    distance, normal = _round(origin * (1 - UP), ray * (1 - UP), radius)
    height = origin[1] + distance * ray[1]
    return np.where((height >= bottom) & (height <= top), distance, np.inf), normal


def _cube(origin: np.ndarray, ray: np.ndarray, scale: float) -> Hit:
    half = 0.85 * scale
    faces = np.stack([(half * (UP + side) - origin) / ray for side in (-1, 1)])
    entries, leave = faces.min(axis=0), faces.max(axis=0).min(axis=0)
    enter = entries.max(axis=0)
    return np.where((enter > 0) & (enter < leave), enter, np.inf), -np.sign(ray) * (entries == enter)


def _cylinder(origin: np.ndarray, ray: np.ndarray, scale: float) -> Hit:
    radius, height = 0.85 * scale, 1.7 * scale
    distance = (height - origin[1]) / ray[1]
    x, _, z = origin + distance * ray
    lid = np.where((distance > 0) & (x * x + z * z <= radius**2), distance, np.inf)
    return _nearest(_tube(origin, ray, radius, 0, height), (lid, UP))


def _sphere(origin: np.ndarray, ray: np.ndarray, scale: float) -> Hit:
    return _round(origin - scale * UP, ray, scale)


def _capsule(origin: np.ndarray, ray: np.ndarray, scale: float) -> Hit:
    radius, top = 0.75 * scale, 1.85 * scale
    ends = (_round(origin - height * UP, ray, radius) for height in (radius, top))
    return _nearest(_tube(origin, ray, radius, radius, top), *ends)


SHAPES: dict[str, Callable[[np.ndarray, np.ndarray, float], Hit]] = {
    "cube": _cube,
    "cylinder": _cylinder,
    "sphere": _sphere,
    "capsule": _capsule,
}


def _brightness(normal: np.ndarray) -> np.ndarray:
    return AMBIENT + (1 - AMBIENT) * np.clip(_dot(normal, LIGHT) / 0.85, 0, 1)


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
    origin, rays = camera[:, None].astype(np.float32), rays.astype(np.float32)

    to_floor = np.where(rays[1] < 0, -origin[1] / rays[1], np.inf)
    to_walls = np.where(UP > 0, np.inf, (np.sign(rays) * ROOM_HALF_WIDTH - origin) / rays)
    to_wall = to_walls.min(axis=0)
    floor = to_floor < to_wall
    wall = ~floor & (origin[1] + to_wall * rays[1] < WALL_HEIGHT)
    wall_light = _brightness(-np.sign(rays) * (to_walls == to_wall))
    layers = np.stack([floor * _brightness(UP), wall * wall_light, np.zeros(side * side), ~floor & ~wall])
    return origin, rays, np.where(floor, origin + to_floor * rays, np.nan), layers.astype(np.float32)


@np.errstate(divide="ignore", invalid="ignore")
def shading_layers(shape: str, scale: float, degrees: float, size: int) -> np.ndarray:
    """[size, size, 4]: how much of the floor's, wall's, object's and sky's colour each pixel shows."""
    origin, rays, floor_points, layers = _empty_room(float(degrees), size * SUPERSAMPLING)
    layers = layers.copy()
    shadow = np.isfinite(SHAPES[shape](floor_points, LIGHT, float(scale))[0])
    layers[0, shadow] = AMBIENT
    distance, normal = SHAPES[shape](origin, rays, float(scale))
    on_object = np.isfinite(distance)
    layers[:, on_object] = 0
    layers[2, on_object] = _brightness(normal[:, on_object])
    return layers.reshape(4, size, SUPERSAMPLING, size, SUPERSAMPLING).mean(axis=(2, 4)).transpose(1, 2, 0)
