"""cards, sprites and cars3d, from made-up files in the true layouts."""

import io
import itertools

import numpy as np
import pytest
from helpers import run_cli
from PIL import Image
from scipy.io import savemat
from toy import make_toy

from fewdiv.data.catalog import catalog, open_store
from fewdiv.data.importer import import_data, inventory, labels_without_images
from fewdiv.data.pixels import DamagedStore
from fewdiv.data.readers import Cards, Cars3D, Sprites
from fewdiv.data.store import Store, info_path
from fewdiv.errors import InputError


@pytest.fixture
def pin(monkeypatch):
    def set_fingerprint(name, fingerprint):
        monkeypatch.setitem(catalog(), name, catalog()[name].model_copy(update={"fingerprint": fingerprint}))

    return set_fingerprint


def sides(labels, groups):
    """The groups that are fitted on, in `val` and tested, which must not meet."""
    parts = [set(groups[rows]) for rows in (np.setdiff1d(labels.train, labels.val), labels.val, labels.test)]
    assert all(parts) and sum(map(len, parts)) == len(set(groups))
    return parts


CARDS = {
    "1-green-empty-diamond": [0, 0, 0, 0],
    "2-purple-solid-ovals": [1, 1, 2, 1],
    "3-red-striped-squiggles": [2, 2, 1, 2],
}
LABELLED = "set-game-bd047ec/data/train-v2/labelled"


@pytest.fixture
def card_files(samples, monkeypatch):
    """Each card's stripes give its number."""
    photographs = [f"20170311_13295{digit}" for digit in range(4)] + [f"DSC_487{digit}" for digit in range(4)]
    monkeypatch.setattr(Cards, "IMAGES", len(photographs) * len(CARDS))
    return {
        f"{LABELLED}/{card}/{photograph}_1_{9 + index}.jpg": samples.striped(
            np.eye(3)[index], (171, 267), kind="JPEG"
        )
        for index, card in enumerate(CARDS)
        for photograph in photographs
    }


def test_cards(card_files, samples, tmp_path, pin):
    pin("cards", None)
    other_crop = {"set-game-bd047ec/data/test-v2/1-green-empty-diamond/card_1_1.jpg": "not an image"}
    store = import_data("cards", samples.archive(tmp_path / "a/set-game.zip", card_files | other_crop))
    labels = store.labels
    assert labels.values.tolist() == [CARDS[name.partition("/")[0]] for name in labels.names]
    assert np.array_equal(samples.stripes(store.images(np.arange(24)), 3).argmax(1), labels.values[:, 0])
    photographs = np.array([name.partition("/")[2].partition("_1_")[0] for name in labels.names])
    assert [len(side) for side in sides(labels, photographs)] == [5, 1, 2]
    pin("cards", store.info.fingerprint)
    assert not import_data("cards", samples.folder(tmp_path / "b", card_files) / LABELLED).info.partial


def test_other_content_is_refused_and_a_part_is_marked(card_files, samples, tmp_path, pin):
    pin("cards", None)
    folder = samples.folder(tmp_path / "cards", card_files)
    before = import_data("cards", folder)
    pin("cards", before.info.fingerprint)
    first, *_, last = card_files
    samples.folder(folder, {first: card_files[last]})
    with pytest.raises(InputError, match="not the original files of cards"):
        import_data("cards", folder)
    assert Store("cards").folder == before.folder
    (folder / first).unlink()
    with pytest.raises(InputError, match="23 of the 24 images"):
        import_data("cards", folder)
    assert import_data("cards", folder, partial=True).info.partial


def sheet(line, style):
    """Clear but for one line of each cell, whose colour gives the style and the cell's row and column."""
    pixels = np.zeros((21, 64, 13, 64, 4), np.uint8)
    for row, column in itertools.product(range(21), range(13)):
        pixels[row, [line, 10], column] = 100 * line // 4 + style, row, column, 255
    content = io.BytesIO()
    Image.fromarray(pixels.reshape(1344, 832, 4)).save(content, "PNG", compress_level=1)
    return content.getvalue()


def test_sprites(samples, tmp_path, pin, monkeypatch):
    pin("sprites", None)
    monkeypatch.setattr(Sprites, "STYLES", 2)
    layers = enumerate(("body", "bottomwear", "topwear", "hair", "shoes"))
    files = {f"Sprites/{name}/{style}.png": sheet(line, style) for line, name in layers for style in (0, 1)}
    store = import_data("sprites", samples.archive(tmp_path / "sprites.zip", files))
    values = store.labels.values
    images = store.images(np.arange(16 * 9))
    styles, rows, columns = images[:, :5, 0].transpose(2, 0, 1)
    assert np.array_equal(styles[:, :4] % 25, values[:, :4])
    assert (images[:, 10, 0, 0] == 101).all(), "the second pair of shoes is on top"
    assert not images[:, 11:].any()
    assert (np.array([1, 9, 13])[values[:, 4]] + values[:, 5] == rows.T).all()
    assert (columns[:, 0] == columns.T).all()
    for action, frames in enumerate((7, 9, 6)):
        assert set(columns[values[:, 4] == action, 0]) == set(range(1, frames))

    del files["Sprites/hair/1.png"]
    with pytest.raises(InputError, match=r"no sprite sheet hair/1\.png"):
        import_data("sprites", samples.archive(tmp_path / "sprites.zip", files))


def test_no_character_is_on_two_sides():
    labels = labels_without_images("sprites")
    characters = labels.values[:, :4] @ [216, 36, 6, 1]
    assert [len(side) for side in sides(labels, characters)] == [778, 194, 324]


def mat(**arrays):
    content = io.BytesIO()
    savemat(content, arrays)
    return content.getvalue()


def car(number):
    """Red is the car's number, green the azimuth and blue the elevation. Its top half is black."""
    images = np.zeros((128, 128, 3, 24, 4), np.uint8)
    images[64:, :, 0] = number
    images[64:, :, 1] = np.arange(24)[:, None]
    images[64:, :, 2] = np.arange(4)
    return mat(im=images)


def test_cars(samples, tmp_path):
    files = {f"data/cars/car_{number:03}_mesh.mat": car(number) for number in (1, 2, 56)}
    archive = samples.archive(tmp_path / "nips2015-analogy-data.tar", files)
    with pytest.raises(InputError, match="3 of the 183 cars"):
        import_data("cars3d", archive)
    store = import_data("cars3d", archive, partial=True)
    images = store.images(np.arange(3 * 96))
    expected = store.labels.values.copy()
    expected[:, 0] = np.array([1, 2, 56])[expected[:, 0]]
    assert np.array_equal(images[:, -1, 0], expected) and not images[:, 0, -1].any()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (mat(im=np.zeros((128, 128, 3, 2, 4), np.uint8)), "holds images of shape"),
        (mat(im=np.zeros((128, 128, 3, 2, 4), np.uint8))[:5000], "cut off or damaged"),
        (mat(mask=np.zeros(3)), "no uint8 array 'im'"),
        (b"Not Found", "cut off or damaged"),
    ],
    ids=["shape", "cut", "no images", "text"],
)
def test_bad_car_files(content, message, samples, tmp_path):
    folder = samples.folder(tmp_path / "cars", {"car_001_mesh.mat": content, "car_002_mesh.mat": content})
    with pytest.raises(InputError, match=message):
        import_data("cars3d", folder, partial=True)


def test_no_car_or_copy_of_one_is_on_two_sides():
    labels = labels_without_images("cars3d")
    fitted, val, tested = sides(labels, np.array(Cars3D.CARS)[labels.values[:, 0]])
    assert (len(fitted), len(val), len(tested)) == (114, 24, 45)
    assert {31, 123, 169, 172, 13, 59} <= fitted


@pytest.mark.parametrize("name", ["cards", "blood", "tabletop"])
def test_a_users_set_under_one_of_our_names_is_left_alone(name, tmp_path):
    own = make_toy(name, copies=1)
    assert open_store(name).info == own.info
    (status,) = (each for each in inventory() if each.name == name)
    assert (status.licence, status.fingerprint) == ("your own data", own.info.fingerprint)
    outcome = run_cli("data", "get", name)
    assert outcome.code == 2 and "is your own data set here" in outcome.err
    assert run_cli("data", "import", name, tmp_path).code == 2
    info_path(name).write_text("{")
    with pytest.raises(DamagedStore):
        open_store(name)
    assert run_cli("data", "get", name).code == 2
    assert own.folder.exists()
