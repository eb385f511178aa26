"""An image is embedded once, and never served to a method that would have embedded it otherwise."""

import copy
import dataclasses
import os
import pickle
from pathlib import Path

import pytest
import torch
from toy import make_toy, rows_of

import fewdiv
from fewdiv.methods.heads.table import HEADS
from fewdiv.runs import features


@pytest.fixture(autouse=True)
def toy(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGS", str(tmp_path))
    return make_toy()


def log(name, *values):
    with Path(os.environ["LOGS"], name).open("a") as file:
        print(*values, file=file)


def logged(name):
    return Path(os.environ["LOGS"], name).read_text().split()


def run(method, episodes=30, seeds=0, shots=5, **options):
    return fewdiv.evaluate(method, "toy", episodes=episodes, seeds=seeds, shots=shots, options=options)


class Trained(fewdiv.FeatureMethod):
    reusable = True

    def fit(self, data, run):
        log("fits", run.seed)
        self.mean = data.images(slice(50)).mean()

    def embed(self, images):
        log("rows", *rows_of(images))
        return images.mean((2, 3)) - self.mean


def test_heads_and_penalties_share_the_fit_and_the_features(toy):
    results = [run(Trained, head=head)[0] for head in HEADS]
    results += run(Trained, penalty=1000)
    assert logged("fits") == ["0"]
    assert sorted(map(int, logged("rows"))) == toy.labels.test.tolist()
    assert results[0].predictions != results[-1].predictions
    assert [result.options["head"] for result in results[:-1]] == list(HEADS)
    assert not any(result.inputs for result in results)


def test_small_runs_embed_only_their_own_images_and_later_runs_the_rest(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "IMAGES_IN_SHARD", 50)
    run(Trained, episodes=2, seeds="0-1", shots="1,5")
    assert len(logged("rows")) == len(set(logged("rows"))) < len(toy.labels.test)
    (pieced,) = run(Trained)
    assert sorted(map(int, logged("rows"))) == toy.labels.test.tolist()
    (fresh,) = fewdiv.evaluate(Trained, "toy", episodes=30, cache=tmp_path / "new", out=tmp_path / "new")
    assert pieced.predictions == fresh.predictions


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_cached_features_stay_in_their_files_and_a_damaged_one_is_made_again(home, monkeypatch):
    monkeypatch.setattr(features, "IMAGES_IN_SHARD", 50)

    class Looking(Trained):
        def classify(self, support, labels, query):
            log("maps", Path("/proc/self/maps").read_text())
            return super().classify(support, labels, query)

    (first,) = run(Looking, head="centroid")
    shards = sorted((home / "fits").glob("features-*.safetensors"))
    assert len(shards) > 1
    assert set(map(str, shards)) <= set(logged("maps"))
    damaged = shards[0].read_bytes()[:-4] + bytes([1, 2, 3, 4])
    shards[0].unlink()
    shards[0].write_bytes(damaged)
    assert run(Looking, head="centroid", penalty=2)[0].predictions == first.predictions
    assert shards[0].read_bytes() != damaged


def channel(penalty):
    """Red, which is tested, or blue, which is not."""
    return 0 if penalty < 1 else 2


class Reader(fewdiv.FeatureMethod):
    reusable = True

    def embed(self, images):
        return images[:, self.chosen()].mean((1, 2))[:, None]

    def chosen(self):
        return self.channel


class InEmbed(Reader):
    def chosen(self):
        return channel(self.options.penalty)


class InInit(Reader):
    def __init__(self, options, device):
        super().__init__(options, device)
        self.channel = channel(options.penalty)

    def state_dict(self):
        return {}


class InFit(Reader):
    def fit(self, data, run):
        self.channel = channel(getattr(self.options, "penalty", 0.1))


class InStage(Reader):
    def fit(self, data, run):
        self.channel = run.stage(lambda run, options: channel(options.penalty), self.options)


class InLoading(Reader):
    def load_state_dict(self, state):
        self.channel = channel(self.options.penalty)


class InCopy(Reader):
    def chosen(self):
        return channel(copy.deepcopy(self.options).penalty)


class InOptions(Reader):
    class Options(fewdiv.HeadOptions):
        def __post_init__(self):
            self.channel = channel(self.penalty)

    def chosen(self):
        return self.options.channel


READERS = [InEmbed, InFit, InStage, InLoading, InCopy]


@pytest.mark.parametrize("method", READERS)
def test_the_shared_work_may_not_read_the_penalty(method):
    with pytest.raises(fewdiv.InputError, match=r"option 'penalty'.*head_options = \(\)"):
        run(method)


@pytest.mark.parametrize(
    "method", [InInit, InOptions, *(type("Own", (each,), {"head_options": ()}) for each in READERS)]
)
def test_a_method_that_may_read_the_penalty_gets_features_of_its_own(method):
    (red,) = run(method, head="centroid", penalty=0.5)
    (blue,) = run(method, head="centroid", penalty=2)
    assert red.accuracy > 95
    assert blue.accuracy < 65


def test_the_options_of_a_fit_can_be_printed_copied_and_sent():
    class Logging(Trained):
        def fit(self, data, run):
            sent = pickle.loads(pickle.dumps(dataclasses.replace(self.options, image_size=8)))
            log("options", repr(self.options), dataclasses.asdict(sent))
            super().fit(data, run)

    run(Logging)
    assert logged("options") == ["HeadOptions(image_size=None)", "{'image_size':", "8}"]


class LoadsOnce(Reader):
    def chosen(self):
        if not hasattr(self, "channel"):
            self.channel = torch.load(Path(os.environ["LOGS"], "weights.pt"))
        return self.channel


def test_every_shard_follows_weights_that_were_loaded_for_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "IMAGES_IN_SHARD", 20)
    torch.save(2, tmp_path / "weights.pt")
    (blue,) = run(LoadsOnce)
    torch.save(0, tmp_path / "weights.pt")
    (red,) = run(LoadsOnce)
    assert red.accuracy > 95
    assert blue.accuracy < 65
