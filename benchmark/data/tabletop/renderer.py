"""Traces the scenes of `tabletop`. The table is y = 0; x points right and z towards the camera.

The camera looks at the origin, from so far that the picture is 2 units wide there. Vectors have their
three components first. Only the rays that pass near an object are traced against it.
"""

import numpy as np

from ..solids import UP, Solid, cone, cube, cylinder, dot, sphere
from .scenes import Scenes

IMAGE_SIZE = 64
_SIDE = 2 * IMAGE_SIZE  # four rays a pixel
_RAY_PLACES = (np.arange(_SIDE, dtype=np.float32) * 2 + 1 - _SIDE) / _SIDE
_AMBIENT = 0.5
_SHADOW = 0.52  # the brightness of the table in shadow
_PATTERN_CONTRAST = 0.17

# Each solid at scale 1, the height of its centre, and the radius about the centre that holds it.
_SOLIDS: dict[str, tuple[Solid, float, float]] = {
    "cube": (cube, 0.85, 1.48),
    "cylinder": (cylinder, 0.85, 1.30),
    "sphere": (sphere, 1.0, 1.22),
    "cone": (cone, 0.9, 1.38),
}


def _at(vectors: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`vectors[:, places]`, but with each component contiguous, which later arithmetic is much faster on."""
    return vectors.take(places, axis=1)


def _where(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat places of a mask [scenes, side, side], and the scene of each."""
    places = np.flatnonzero(mask)
    return places, places // _SIDE**2


class _Cameras:
    """The camera of each scene, as vectors [3, scenes]. `right` and `down` reach the picture's edge."""

    def __init__(self, scenes: Scenes) -> None:
        sin, cos = np.sin(scenes.camera_pitch), np.cos(scenes.camera_pitch)
        zero = np.zeros_like(sin)
        self.forward = np.stack([zero, -sin, -cos])
        self.right = np.stack([scenes.half_view, zero, zero])
        self.down = np.stack([zero, -cos, sin]) * scenes.half_view
        self.position = -self.forward / scenes.half_view

    def rays(self, scene: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
        """The rays through places in the picture. They are not of unit length."""
        return _at(self.forward, scene) + across * _at(self.right, scene) + down * _at(self.down, scene)


class _Objects:
    """One object of each scene, stood on the table so that it has its place and radius in the picture."""

    def __init__(self, scenes: Scenes, cameras: _Cameras, index: int) -> None:
        _, centre_height, radius = _SOLIDS[scenes.shape]
        across, down = scenes.places[:, index].T
        ray = cameras.rays(np.arange(len(across)), across, down)
        scale_at_unit_distance = scenes.radii[:, index] * scenes.half_view / radius
        distance = cameras.position[1] / (centre_height * scale_at_unit_distance - ray[1])
        self.centre = cameras.position + distance * ray  # [3, scenes]
        self.scale = distance * scale_at_unit_distance
        self.turn = scenes.turns[:, index]

    def local_directions(self, scene: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        x, y, z = vectors
        cos, sin = np.cos(self.turn)[scene], np.sin(self.turn)[scene]
        return np.stack([cos * x - sin * z, y, sin * x + cos * z])

    def local_points(self, scene: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Points in the frame in which the object stands at the origin, unturned and at scale 1."""
        foot = self.centre * (1 - UP)
        return self.local_directions(scene, points - _at(foot, scene)) / self.scale[scene]


@np.errstate(divide="ignore", invalid="ignore")
def render(scenes: Scenes) -> np.ndarray:
    """Draw the scenes, as uint8 [scenes, size, size, 3]."""
    cameras = _Cameras(scenes)
    x, z = _table_points(cameras)
    objects = [_Objects(scenes, cameras, index) for index in range(scenes.count)]
    # How much of the cloth's colour, of the paint and of white each ray sees.
    layers = np.zeros((3, *x.shape), np.float32)
    layers[0] = _pattern(scenes, x, z) * _light_on_table(scenes, objects, x, z)
    for index, each in enumerate(objects):
        _draw(layers.reshape(3, -1), scenes, cameras, each, index)
    layers = layers[:, :, ::2] + layers[:, :, 1::2]
    layers = (layers[..., ::2] + layers[..., 1::2]) / 4
    colours = np.stack([scenes.cloth, scenes.paint, np.ones_like(scenes.paint)], axis=1)
    pixels = layers.reshape(3, len(colours), -1).transpose(1, 2, 0) @ (255 * colours)
    return np.clip(pixels + 0.5, 0, 255).astype(np.uint8).reshape(-1, IMAGE_SIZE, IMAGE_SIZE, 3)


def _table_points(cameras: _Cameras) -> tuple[np.ndarray, np.ndarray]:
    """Where each ray meets the table: x [scenes, side, side], and z, which is the same along a line."""
    lines = cameras.forward[..., None] + cameras.down[..., None] * _RAY_PLACES
    distance = -cameras.position[1, :, None] / lines[1]
    x = (distance * cameras.right[0, :, None])[..., None] * _RAY_PLACES
    z = cameras.position[2, :, None] + distance * lines[2]
    return x, z[..., None]


def _pattern(scenes: Scenes, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The brightness of the cloth."""
    if scenes.table == "plain":
        return np.array(1 - _PATTERN_CONTRAST / 2, np.float32)
    frequency = (2 * np.pi / scenes.pattern_period)[:, None, None]
    cos = np.cos(scenes.pattern_angle)[:, None, None] * frequency
    sin = np.sin(scenes.pattern_angle)[:, None, None] * frequency
    phase = scenes.pattern_phase.T[..., None, None]
    wave = np.sin(cos * x + (sin * z + phase[0]))
    if scenes.table != "stripes":
        cross_wave = np.sin(sin * x - (cos * z + phase[1]))
        wave = 2 * wave * cross_wave if scenes.table == "checks" else wave + cross_wave - 0.9
    return 1 - _PATTERN_CONTRAST * np.clip(0.5 + 2 * wave, 0, 1)


def _light_on_table(scenes: Scenes, objects: list[_Objects], x: np.ndarray, z: np.ndarray) -> np.ndarray:
    solid, _, radius = _SOLIDS[scenes.shape]
    light = scenes.light.T
    brightness = np.ones(x.shape, np.float32)
    for each in objects:
        # The shadow lies within that of the sphere around the object.
        centre, towards = each.centre[..., None, None], light[..., None, None]
        dx, dy, dz = x - centre[0], -centre[1], z - centre[2]
        along = dx * towards[0] + (dy * towards[1] + dz * towards[2])
        near = dx * dx - along * along < (radius * each.scale[:, None, None]) ** 2 - dy * dy - dz * dz
        places, scene = _where(near)
        points = np.stack([x.take(places), np.zeros(len(places), np.float32), z.take(places // _SIDE)])
        ray = each.local_directions(scene, _at(light, scene))
        distance, _ = solid(each.local_points(scene, points), ray, 1.0)
        brightness.put(places[np.isfinite(distance)], _SHADOW)
    return brightness


def _draw(layers: np.ndarray, scenes: Scenes, cameras: _Cameras, objects: _Objects, index: int) -> None:
    """Paint one object of each scene into `layers`, [3, rays]."""
    solid, centre_height, _ = _SOLIDS[scenes.shape]
    across = _RAY_PLACES - scenes.places[:, index, :1]
    down = _RAY_PLACES - scenes.places[:, index, 1:]
    reach = 1.05 * scenes.radii[:, index, None, None]  # perspective stretches what is off the centre
    places, scene = _where(across[:, None] ** 2 < reach**2 - down[..., None] ** 2)
    line, column = np.divmod(places - scene * _SIDE**2, _SIDE)
    origin = objects.local_points(scene, _at(cameras.position, scene))
    ray = objects.local_directions(scene, cameras.rays(scene, _RAY_PLACES[column], _RAY_PLACES[line]))
    ray /= np.sqrt(dot(ray, ray))
    distance, normal = solid(origin, ray, 1.0)

    hit = np.flatnonzero(np.isfinite(distance))
    places, scene = places[hit], scene[hit]
    ray, normal = _at(ray, hit), _at(normal, hit)
    point = _at(origin, hit) + distance[hit] * ray - centre_height * UP
    light = objects.local_directions(scene, _at(scenes.light.T, scene))
    brightness = _AMBIENT + 0.1 * normal[1] + 0.5 * np.maximum(dot(normal, light), 0)
    halfway = light - ray
    alignment = dot(normal, halfway) / np.sqrt(dot(halfway, halfway))
    highlight = 0.35 * np.maximum(alignment, 0.5) ** 40  # below 0.5 the power is too small to see, and slow
    paint, white = _finish(scenes.finish, point)
    layers[0].put(places, 0)
    layers[1].put(places, brightness * paint)
    layers[2].put(places, brightness * white + highlight)


def _finish(finish: str, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much paint and how much white there is at points around an object's centre."""
    paint = np.ones(point.shape[1], np.float32)
    white = np.zeros(point.shape[1], np.float32)
    if finish == "striped":
        stripe = np.cos(point[1] * np.float32(2 * np.pi / 0.85)) < -0.35
        stripe &= np.abs(point[1]) < 0.8
        paint[stripe] = 0
        white[stripe] = 1
    if finish == "spotted":
        # Four spots on each face of a cube around the centre, cast onto the surface.
        on_cube = np.abs(point) / np.abs(point).max(axis=0)
        spot = dot(on_cube - 0.5, on_cube - 0.5) < 0.5**2 + 0.3**2
        paint[spot] = 0.12
    return paint, white
