"""Where rays meet the solids of the rendered sets. Each stands on the floor y = 0, at the origin.

Vectors are [3, rays]. A miss divides by zero or takes the root of a negative number, so callers silence
NumPy's warnings.
"""

from collections.abc import Callable

import numpy as np

# The distance along each ray (inf for a miss), and the normal there.
Hit = tuple[np.ndarray, np.ndarray]
# Takes the rays' origins, their directions and the solid's scale.
Solid = Callable[[np.ndarray, np.ndarray, float], Hit]

UP = np.array([[0], [1], [0]], np.float32)


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(axis=0)


def _nearest(*hits: Hit) -> Hit:
    distance, normal = hits[0]
    for other, other_normal in hits[1:]:
        normal = np.where(other < distance, other_normal, normal)
        distance = np.minimum(other, distance)
    return distance, normal


def _round(offset: np.ndarray, ray: np.ndarray, radius: float) -> Hit:
    """Where rays from `offset` first come within `radius` of the origin."""
    a = dot(ray, ray)
    b = dot(offset, ray)
    c = dot(offset, offset) - radius**2
    distance = (-b - np.sqrt(b * b - a * c)) / a
    return np.where(distance > 0, distance, np.inf), (offset + distance * ray) / radius


def _tube(origin: np.ndarray, ray: np.ndarray, radius: float, bottom: float, top: float) -> Hit:
    distance, normal = _round(origin * (1 - UP), ray * (1 - UP), radius)
    height = origin[1] + distance * ray[1]
    return np.where((height >= bottom) & (height <= top), distance, np.inf), normal


def cube(origin: np.ndarray, ray: np.ndarray, scale: float) -> Hit:
    half = 0.85 * scale
    faces = np.stack([(half * (UP + side) - origin) / ray for side in (-1, 1)])
    near_faces = faces.min(axis=0)
    enter = near_faces.max(axis=0)
    leave = faces.max(axis=0).min(axis=0)
    normal = np.where(near_faces == enter, -np.sign(ray), 0)
    return np.where((enter > 0) & (enter < leave), enter, np.inf), normal


def cylinder(origin: np.ndarray, ray: np.ndarray, scale: float) -> Hit:
    radius, height = 0.85 * scale, 1.7 * scale
    distance = (height - origin[1]) / ray[1]
    x, _, z = origin + distance * ray
    lid = np.where((distance > 0) & (x * x + z * z <= radius**2), distance, np.inf)
    return _nearest(_tube(origin, ray, radius, 0, height), (lid, UP))


def sphere(origin: np.ndarray, ray: np.ndarray, scale: float) -> Hit:
    return _round(origin - scale * UP, ray, scale)


def capsule(origin: np.ndarray, ray: np.ndarray, scale: float) -> Hit:
    radius, top = 0.75 * scale, 1.85 * scale
    ends = (_round(origin - height * UP, ray, radius) for height in (radius, top))
    return _nearest(_tube(origin, ray, radius, radius, top), *ends)


def cone(origin: np.ndarray, ray: np.ndarray, scale: float) -> Hit:
    height, slope = 2.2 * scale, 0.47
    # Seen from the tip, the surface is x² + z² − (slope · y)² = 0.
    offset = origin - height * UP
    weights = np.array([[1], [-(slope**2)], [1]], np.float32)
    a = dot(weights * ray, ray)
    b = dot(weights * offset, ray)
    c = dot(weights * offset, offset)
    distance = (-b - np.sqrt(b * b - a * c)) / a
    point = offset + distance * ray
    normal = weights * point
    on_cone = (distance > 0) & (point[1] < 0) & (point[1] > -height)
    return np.where(on_cone, distance, np.inf), normal / np.sqrt(dot(normal, normal))
