import colorsys

import numpy as np
import pytest

from fewdiv.data import room as module
from fewdiv.data.catalog import open_store
from fewdiv.data.room import shading_layers


def test_the_released_data(room):
    """If the look changes, raise RENDERER_VERSION and the room suites' versions."""
    assert room.info.fingerprint == "75f08ecce581da600fdf5f89720bd0c273ed5383927d65dc7c51fb4380fa9d86"
    assert (room.info.train_images, room.info.test_images, room.info.image_size) == (24_000, 8_000, 64)
    quarters = room.images(room.labels.test[:200]).reshape(200, 2, 32, 2, 32, 3).mean((0, 2, 4, 5))
    np.testing.assert_allclose(quarters, [[151.99, 151.68], [74.57, 79.62]], atol=0.05)


def test_stored_images_show_their_own_hues(room):
    rows = np.concatenate([room.labels.train[::400], room.labels.test[::200]])
    for image, levels in zip(room.images(rows), room.labels.values[rows], strict=True):
        hues = [colorsys.rgb_to_hsv(*image[y, x] / 255)[0] for y, x in ((62, 60), (24, 2), (38, 32))]
        assert [round(10 * hue) % 10 for hue in hues] == levels[:3].tolist()


def test_every_geometry_factor_changes_the_image():
    values = np.zeros((8 + 3 + 14, 6), int) + np.array([0, 3, 6, 0, 0, 0])
    values[:8, 3], values[8:11, 4], values[11:, 5] = range(8), range(1, 4), range(1, 15)
    images = module.render(values).reshape(len(values), -1).astype(int)
    changed = (np.abs(images[:, None] - images) > 20).sum(-1) + 10**6 * np.eye(len(values))
    assert changed.min() > 30


def test_a_sphere_covers_the_area_that_perspective_gives_it():
    angle = np.arcsin(1 / np.hypot(6.2, 2.4 - 1))
    layers = shading_layers("sphere", 1.0, 0.0, 256)
    assert (layers[..., 2] > 0).mean() == pytest.approx(
        np.pi * np.tan(angle) ** 2 / (2 * 0.46) ** 2, rel=0.03
    )


def test_other_rounding_keeps_the_fingerprint_and_a_damaged_store_is_rendered_again(monkeypatch, capsys):
    monkeypatch.setattr(module, "render", lambda values: np.zeros((len(values), 64, 64, 3), np.uint8))
    store = open_store("room")
    (store.folder / "test.pixels").write_bytes(b"")
    assert open_store("room").info.fingerprint == store.info.fingerprint
    assert store.info.fingerprint.startswith("75f08ecc") and "rendering it again" in capsys.readouterr().err
