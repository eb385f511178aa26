import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewdiv.data.blocks import array_blocks, parallel_map
from fewdiv.data.importer import inventory, remove_data
from fewdiv.data.labels import Factor, equal_width_bins, grid_labels
from fewdiv.data.store import Store
from fewdiv.data.writer import write_store
from fewdiv.errors import RunError

LABELS = grid_labels("tiny", (Factor.numbered("a", 4), Factor.numbered("b", 5)), train=12, test=6)
IMAGES = np.random.default_rng(0).integers(0, 256, (20, 4, 4, 3), np.uint8)


def write(slabs):
    return write_store("tiny", LABELS, array_blocks(slabs), image_size=4, kind="other")


def test_an_interrupted_import_leaves_the_earlier_one():
    def interrupted():
        yield 255 - IMAGES[:10]
        raise KeyboardInterrupt

    before = write([IMAGES])
    with pytest.raises(KeyboardInterrupt):
        write(interrupted())
    assert np.array_equal(Store("tiny").images(LABELS.train), IMAGES[LABELS.train])
    assert list(before.folder.parent.glob("pixels-*")) == [before.folder]


def test_what_a_killed_import_left_is_deleted_before_space_is_checked(home, monkeypatch):
    left = home / "data/tiny/pixels-killed"
    left.mkdir(parents=True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0 if left.exists() else 10**9))
    assert write([IMAGES]).info.train_images == 12
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(RunError, match="too full"):
        write([IMAGES])


def test_what_a_killed_import_left_is_listed_and_can_be_removed(home):
    left = home / "data/tiny/pixels-killed"
    left.mkdir(parents=True)
    (left / "train.pixels").write_bytes(bytes(99))
    status = inventory()[-1]
    assert (status.name, status.state, status.disk_bytes) == ("tiny", "import begun", 99)
    remove_data("tiny")
    assert not left.parent.exists()


def test_the_fingerprint_follows_the_pixels_and_not_the_blocks():
    changed = IMAGES.copy()
    changed[LABELS.test[0], 3, 3, 2] ^= 1
    whole, cut, other = (
        write(slabs).info.fingerprint for slabs in ([IMAGES], np.split(IMAGES, 4), [changed])
    )
    assert whole == cut != other


@given(st.lists(st.integers(-1000, 1000), min_size=2, unique=True), st.integers(2, 12))
def test_bins_match_integer_arithmetic(numbers, bins):
    low, span = min(numbers), max(numbers) - min(numbers)
    expected = [min((number - low) * bins // span, bins - 1) for number in numbers]
    assert equal_width_bins(np.array([*numbers, np.nan]), bins).tolist() == [*expected, -1]


def test_parallel_map_keeps_order_and_reads_little_ahead():
    items = iter(range(100_000))
    squares = parallel_map(lambda number: number**2, items)
    assert [next(squares) for _ in range(50)] == [number**2 for number in range(50)]
    assert next(items) < 2_000
