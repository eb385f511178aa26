"""Stores whose files change after they were written."""

import json
import os
import pickle

import numpy as np
import pytest
from helpers import run_cli
from toy import make_toy

from fewdiv.data.blocks import array_blocks
from fewdiv.data.pixels import DamagedStore
from fewdiv.data.store import Store, info_path, pixel_order
from fewdiv.data.writer import write_store
from fewdiv.errors import RunError

IMAGE_BYTES = 16 * 16 * 3


def flip(path, offset):
    """Change one bit and keep the modification time, as a failing disk would."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[offset] ^= 1
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def without_checksums(store):
    """The store as the first release wrote it."""
    fields = store.info.model_dump(exclude={"pixels_digest", "val_factors"}) | {"format": 1}
    info_path("toy").write_text(json.dumps(fields))
    (store.folder / "pixels.checksums").unlink()
    return Store("toy")


def test_a_damaged_image_is_never_served_even_to_a_process_that_has_read_it_before():
    store = make_toy()
    pixels, rows = store.training_pixels("test")
    sound = pixels[:]
    flip(store.folder / "train.pixels", 7 * IMAGE_BYTES + 100)
    flip(store.folder / "test.pixels", -1)
    for read in (
        lambda: pixels[7],
        lambda: pixels[:8],
        lambda: np.take(pixels, [[0, 7]], axis=0),
        lambda: np.asarray(pixels),
        lambda: store.images(rows[7:8]),
        lambda: store.images(store.labels.test),
    ):
        with pytest.raises(DamagedStore, match=r"\.pixels has changed.*fewdiv data remove toy"):
            read()
    assert np.array_equal(pixels[8:], sound[8:])


def test_eval_and_check_name_the_damage_and_a_repair_gives_the_sound_score():
    command = "eval", "--method", "pixel-ridge", "--suite", "toy", "--budget", "smoke", "--json"
    path = make_toy().folder / "test.pixels"
    assert "have not changed" in run_cli("data", "check", "toy").out
    path.write_bytes(bytes(path.stat().st_size))
    for outcome in (run_cli(*command), run_cli("data", "check", "toy")):
        assert outcome.code == 2
        assert "test.pixels has changed" in outcome.err and "Traceback" not in outcome.err
    make_toy()
    assert json.loads(run_cli(*command).out)["results"][0]["accuracy"] > 95


def test_damaged_checksums_are_noticed():
    flip(make_toy().folder / "pixels.checksums", 0)
    with pytest.raises(DamagedStore, match=r"pixels\.checksums"):
        Store("toy").training_pixels("test")


def test_no_damage_to_the_labels_passes_or_gives_another_error():
    store = make_toy(copies=1)
    path, digest = store.folder / "labels.npz", store.labels.digest()
    sound = path.read_bytes()
    cut = [sound[:end] for end in range(0, len(sound), 97)]
    changed = [sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :] for at in range(len(sound))]
    noticed = 0
    for content in cut + changed:
        path.write_bytes(content)
        try:
            assert Store("toy").labels.digest() == digest  # some bytes of a zip mean nothing
        except DamagedStore:
            noticed += 1
    assert noticed > len(sound) / 2


def test_a_store_without_checksums_has_the_same_key_unless_its_pixels_differ():
    sound = make_toy()
    assert without_checksums(make_toy()).content_key == sound.content_key
    damaged = without_checksums(make_toy())
    flip(damaged.folder / "test.pixels", 0)
    assert damaged.info.fingerprint == sound.info.fingerprint
    assert damaged.content_key != sound.content_key


@pytest.mark.parametrize("writable", [True, False])
def test_a_store_without_checksums_is_read_through_once_and_then_watched(monkeypatch, capsys, writable):
    monkeypatch.setattr(os, "access", lambda *_: writable)
    store = without_checksums(make_toy())
    key = store.content_key
    assert (store.folder / "pixels.checksums").exists() == writable
    flip(store.folder / "test.pixels", 0)
    assert Store("toy").content_key == key
    with pytest.raises(DamagedStore, match="has changed"):
        Store("toy").images(store.labels.test)
    assert capsys.readouterr().err.count("Taking checksums of toy") == 1


def test_a_store_without_checksums_opens_where_nothing_can_be_written(home, monkeypatch):
    sound = make_toy()
    store = without_checksums(sound)
    monkeypatch.setattr(os, "access", lambda *_: False)
    (home / "checksums").write_text("not a folder")
    before = sorted(home.rglob("*"))
    assert store.content_key == sound.content_key
    assert sorted(home.rglob("*")) == before


def test_a_store_that_was_replaced_says_so():
    before = make_toy()
    assert make_toy(salt=1).content_key != before.content_key
    with pytest.raises(RunError, match="replaced or removed while it was in use"):
        before.training_pixels("test")


def test_stores_and_pixels_are_pickled_as_references():
    store = make_toy()
    pixels, rows = store.training_pixels("val")
    images = store.images(rows)
    sent_store, sent_pixels = pickle.dumps(store), pickle.dumps(pixels)
    assert len(sent_store) < 2000 and len(sent_pixels) < 500 + 8 * len(rows)
    assert np.array_equal(pickle.loads(sent_store).images(rows), images)
    assert np.array_equal(pickle.loads(sent_pixels)[:], images)


def test_an_export_keeps_its_fingerprint_only_with_the_same_content():
    store = make_toy()
    images = store.images(np.arange(len(pixel_order(store.labels))))

    def copy(kind="other"):
        exported_as = store.info.fingerprint, store.content_key
        blocks = array_blocks([images])
        return write_store("copy", store.labels, blocks, image_size=16, kind=kind, exported_as=exported_as)

    assert copy().info.fingerprint == store.info.fingerprint
    assert copy(kind="faces").info.fingerprint != store.info.fingerprint
    images[3, 2, 1, 0] ^= 1
    assert copy().info.fingerprint != store.info.fingerprint
