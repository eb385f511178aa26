import collections
import pickle

import numpy as np
import pytest
from helpers import SHARED_DATA

from fewdiv.data.importer import import_data
from fewdiv.data.readers import Omniglot, controls
from fewdiv.errors import InputError

CLASSES = {"train": [0, 3, 4, 6], "val": [5], "test": [1, 2]}


@pytest.fixture
def small_sets(monkeypatch):
    monkeypatch.setattr(Omniglot, "IMAGES", {"background": 20, "evaluation": 8})
    monkeypatch.setattr(controls, "IMAGES_A_CLASS", 3)
    for split, classes in CLASSES.items():
        monkeypatch.setitem(controls.CLASSES, split, len(classes))


def bits(number):
    return number >> np.arange(4) & 1


def shown_classes(store, samples):
    return samples.stripes(store.images(np.arange(len(store.labels.values))), 4) @ 2 ** np.arange(4)


def classes_in(store, rows):
    return sorted(set(store.labels.values[rows, 0].tolist()))


def alphabets(store, rows):
    return {name.split("/")[0] for name in store.labels.names[rows]}


def drawings(samples, stem, numbers):
    return {
        f"{stem}/Alphabet{number}/character0{character}/{number}{character}_0{drawing}.png": samples.striped(
            bits(2 * number + character), (105, 105), mode="1"
        )
        for number in numbers
        for character in range(2)
        for drawing in (1, 2)
    }


def test_omniglot_zipped_or_as_torchvision_keeps_it(tmp_path, samples, small_sets):
    for stem, numbers in (("images_background", [0, 2, 3, 5, 6]), ("images_evaluation", [1, 4])):
        samples.archive(tmp_path / f"zips/{stem}.zip", drawings(samples, stem, numbers))
        samples.folder(tmp_path / "root/omniglot-py", drawings(samples, stem, numbers))
    store = import_data("omniglot", tmp_path / "zips")
    assert np.array_equal(shown_classes(store, samples), store.labels.values[:, 0])
    assert alphabets(store, store.labels.test) == {"Alphabet1", "Alphabet4"}
    assert (len(store.labels.val), len(alphabets(store, store.labels.val))) == (4, 1)
    assert not store.info.partial
    assert import_data("omniglot", tmp_path / "root").info.fingerprint == store.info.fingerprint


def test_alphabets_of_both_small_sets_only_train(tmp_path, samples):
    for stem, numbers in (("images_background_small1", [0, 1, 2]), ("images_background_small2", [2, 3])):
        samples.archive(tmp_path / f"{stem}.zip", drawings(samples, stem, numbers))
    store = import_data("omniglot", tmp_path, partial=True)
    assert alphabets(store, store.labels.test) == {"Alphabet3"}
    assert store.info.partial


@pytest.mark.skipif(not (SHARED_DATA / "images_background_small1.zip").exists(), reason="needs real Omniglot")
def test_real_omniglot_part():
    store = import_data("omniglot", SHARED_DATA / "images_background_small1.zip", partial=True)
    assert (store.info.train_images, store.info.test_images) == (2720, 3120 - 20 * (24 + 26))
    assert not alphabets(store, store.labels.train) & alphabets(store, store.labels.test)


def test_cifar_fs(tmp_path, samples, small_sets):
    files = {
        f"cifar100/splits/bertinetto/{s}.txt": "".join(f"c{n}\n" for n in ns) for s, ns in CLASSES.items()
    }
    files |= {
        f"cifar100/data/c{n}/{k}.png": samples.striped(bits(n), (32, 32)) for n in range(7) for k in range(3)
    }
    store = import_data("cifar-fs", samples.archive(tmp_path / "cifar100.zip", files))
    assert np.array_equal(shown_classes(store, samples), store.labels.values[:, 0])
    assert (classes_in(store, store.labels.val), classes_in(store, store.labels.test)) == ([5], [1, 2])
    folder = samples.folder(tmp_path / "folder", files)
    assert import_data("cifar-fs", folder).info.fingerprint == store.info.fingerprint
    (folder / "cifar100/data/c1/0.png").unlink()
    with pytest.raises(InputError, match="5 test images in 2 classes"):
        import_data("cifar-fs", folder)
    samples.folder(folder, {"cifar100/splits/bertinetto/test.txt": "c0\nc2"})
    with pytest.raises(InputError, match="has c0 in both the train and the test split"):
        import_data("cifar-fs", folder, partial=True)


def pickles(protocol):
    files = {}
    for split, classes in CLASSES.items():
        of_row = np.tile(classes, 3)
        rows = collections.defaultdict(list, {f"n{n}": list(np.flatnonzero(of_row == n)) for n in classes})
        content = {"image_data": np.zeros((len(of_row), 84, 84, 3), np.uint8), "class_dict": rows}
        content["image_data"][:, 5, 7, 1] = of_row
        files[f"mini-imagenet-cache-{split.replace('val', 'validation')}.pkl"] = pickle.dumps(
            content, protocol
        )
    return files


def test_mini_imagenet_in_every_pickle_protocol(tmp_path, samples, small_sets):
    fingerprints = set()
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        store = import_data("mini-imagenet", samples.folder(tmp_path / "mini", pickles(protocol)))
        assert np.array_equal(store.images(np.arange(21))[:, 5, 7, 1], store.labels.values[:, 0])
        assert (classes_in(store, store.labels.val), classes_in(store, store.labels.test)) == ([5], [1, 2])
        fingerprints.add(store.info.fingerprint)
    assert len(fingerprints) == 1


def test_a_pickle_may_hold_only_arrays_and_containers(tmp_path, samples, small_sets):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    name = "mini-imagenet-cache-test.pkl"
    cases = [
        (pickle.dumps(Writes()), "asks for .*open"),
        (pickle.dumps(np.array([None])), "asks for an array of object"),
        (pickle.dumps([1, 2]), "does not hold uint8 'image_data'"),
        (pickles(4)[name][:-500], "cut off"),
        (pickle.BINBYTES8 + (2**62).to_bytes(8, "little"), "cut off or damaged"),
    ]
    for content, message in cases:
        with pytest.raises(InputError, match=f"{name}.* {message}"):
            import_data("mini-imagenet", samples.folder(tmp_path / "mini", pickles(4) | {name: content}))
    assert not (tmp_path / "written").exists()
