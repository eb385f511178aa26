import gc
import mmap
import pickle
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from pretend_cuda import GPU, pretend_cuda
from scipy.stats import spearmanr
from toy import Centroid, make_toy, rows_of

import fewdiv
from fewdiv.contract import training_data as module
from fewdiv.data.labels import Labels
from fewdiv.data.store import Store
from fewdiv.devices import keeps_images
from fewdiv.tasks.suites import get_suite


def view(store, split="test", labelled=False):
    return module.training_data(store, get_suite("toy"), split, torch.device("cpu"), labelled)


def reachable(*roots):
    seen, stack = {}, list(roots)
    while stack:
        each = stack.pop()
        if id(each) not in seen and not isinstance(each, type | types.ModuleType):
            seen[id(each)] = each
            stack += [each.base] if isinstance(each, np.ndarray) else gc.get_referents(each)
    return list(seen.values())


@pytest.mark.parametrize("split", ["test", "val"])
def test_a_label_free_fit_can_reach_its_own_pixels_and_nothing_else(split):
    labels = make_toy().labels
    allowed = labels.train if split == "test" else np.setdiff1d(labels.train, labels.val)

    class Snoop(Centroid):
        def fit(self, data, run):
            rows, found = rows_of(data.images(slice(None))), reachable(self, data, run)
            assert (
                sorted(rows) == allowed.tolist() and abs(spearmanr(rows, range(len(rows))).statistic) < 0.15
            )
            assert not hasattr(data, "factors") and not any(
                isinstance(each, Store | Labels) for each in found
            )
            assert [len(each) for each in found if isinstance(each, mmap.mmap)] == [len(rows) * 16 * 16 * 3]
            paths = [Path(each) for each in found if isinstance(each, str | Path) and each != data.name]
            assert not any("toy" in path.parts for path in paths)
            # The one index array is a shuffle that knows nothing of the source's rows.
            (order,) = (each for each in found if isinstance(each, np.ndarray) and each.dtype != np.uint8)
            assert abs(spearmanr(order, rows).statistic) < 0.15

    assert fewdiv.evaluate(Snoop, "toy", split=split, episodes=2)


def test_a_supervised_fit_gets_each_images_own_factors():
    store = make_toy()
    data = view(store, labelled=True)
    assert (data.factors == store.labels.values[rows_of(data.images(slice(None)))]).all()
    assert (data.test_factors, data.train_factors, data.levels) == ([0, 1], [2, 3], [3, 2, 3, 2])
    assert torch.equal(data.unlabelled().images([3, 1]), view(store).images([3, 1]))


def test_batches_cover_an_epoch_and_depend_on_their_arguments_alone():
    data = view(make_toy())
    assert sorted(rows_of(torch.cat(list(data.batches(100, seed=1))))) == sorted(
        rows_of(data.images(slice(None)))
    )
    epoch = np.concatenate([data.batch_indices(step, 54) for step in range(10)])
    assert sorted(epoch) == list(range(540)) and (data.batch_indices(10, 54) != epoch[:54]).any()
    assert (data.batch_indices(3, 54) == epoch[162:216]).all()


@pytest.mark.parametrize("free_bytes", [2**20, 2**36])
def test_a_gpu_gets_the_same_images_whether_it_keeps_them_or_not(free_bytes):
    store, indices = make_toy(), torch.tensor([[5, 0], [539, 5]])
    steps = [0, 1, 2, 7, 8]
    expected = [view(store).images(indices, 12), *(view(store).batch(step, 200) for step in steps)]
    with pretend_cuda(free_bytes=free_bytes):
        data = module.training_data(store, get_suite("toy"), "test", GPU, labelled=False)
        found = [data.images(indices, 12), *(data.batch(step, 200) for step in steps)]
        assert all(images.is_cuda for images in found)
        assert (data._resident is None) == (free_bytes == 2**20)
        torch.testing.assert_close([images.cpu() for images in found], expected, rtol=0, atol=0)


def test_the_next_batch_is_read_beside_the_step(monkeypatch):
    store, threads = make_toy(), []
    take = module.Pixels.take

    def noting_take(pixels, places, axis):
        threads.append(threading.current_thread())
        return take(pixels, places, axis)

    monkeypatch.setattr(module.Pixels, "take", noting_take)
    with pretend_cuda(free_bytes=2**20):
        data = module.training_data(store, get_suite("toy"), "test", GPU, labelled=False)
        for step in range(4):
            data.batch(step, 8)
    assert threads.count(threading.main_thread()) == 1
    assert len(pickle.loads(pickle.dumps(data))) == len(data)


@pytest.mark.parametrize(
    ("free_gib", "images_gib", "kept"),
    [(15, 0.2, True), (15, 4.6, False), (23, 7.5, True), (23, 11.5, False)],
)
def test_a_gpu_keeps_the_images_only_if_they_leave_room_for_a_step(free_gib, images_gib, kept):
    with pretend_cuda(free_bytes=free_gib * 2**30):
        assert keeps_images(GPU, images_gib * 2**30) == kept
