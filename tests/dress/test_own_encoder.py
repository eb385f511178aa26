"""`--set encoder=FILE.py:NAME`. The toy's factors are its channels' brightness, and so easy to encode."""

import json
from pathlib import Path

import pytest
import torch
from helpers import run_cli
from toy import make_toy

import fewdiv

ENCODERS = """
import torch
import fewdiv
from settings import CHANNELS

def levels(images):
    return (255 * images[:, CHANNELS, 1:].mean((2, 3)) / 60).floor()

levels.reusable = True

class Network(torch.nn.Sequential):
    external_data = "My photographs"

    def __init__(self):
        super().__init__(torch.nn.Dropout(0.9))

    def forward(self, images):
        return super().forward(levels(images))

class Centred(fewdiv.FeatureMethod):
    class Options(fewdiv.HeadOptions):
        length: int = 5

    presets = {"smoke": {"length": 2}}

    def fit(self, data, run):
        self.mean = levels(data.images(slice(None))).mean(0)

    def embed(self, images):
        return (levels(images) - self.mean)[..., None].repeat(1, 1, self.options.length)

class Labelled(Centred):
    supervised = True

    def fit(self, data, run):
        self.mean = data.factors[:, CHANNELS].mean()

class Shuffled(fewdiv.FeatureMethod):
    def slots(self, images):
        order = torch.rand(len(images), 2).argsort(1)
        return levels(images).gather(1, order), torch.eye(2)[order].view(-1, 2, 1, 2)

def nan(images):
    return levels(images) / 0

def flat(images):
    return images.mean((1, 2, 3))

def wide(images):
    return torch.zeros(len(images), 3000)

NUMBER = 3
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fewdiv.diversity.iou.LEARNABILITY_EPISODES", 25)
    monkeypatch.setattr("fewdiv.diversity.found.TASKS", 10)
    monkeypatch.setattr("fewdiv.diversity.disentanglement.TREES", 1)
    make_toy()
    Path("mine.py").write_text(ENCODERS)
    Path("settings.py").write_text("CHANNELS = [0, 1]\n")


def found(name, method="dress", **options):
    return fewdiv.factors(method, "toy", budget="smoke", options={"encoder": f"mine.py:{name}", **options})


def evaluate(name, method="dress"):
    options = {"encoder": f"mine.py:{name}", "meta_steps": 1, "width": 4}
    (result,) = fewdiv.evaluate(method, "toy", budget="smoke", episodes=2, options=options)
    return result


@pytest.mark.parametrize(
    ("method", "name", "length"),
    [
        ("dress", "levels", 1),
        ("dress", "Network", 1),
        ("dress-ridge", "Centred", 2),
        ("dress-no-disentangle", "levels", 1),
        ("dress", "Shuffled", 1),
    ],
)
def test_each_dimension_is_clustered(home, method, name, length):
    result = found(name, method)
    assert result.recovery == pytest.approx({"red": 1, "green": 1, "blue": 0, "noise": 0}, abs=0.02)
    assert result.codes.shape == (540 if "disentangle" in method else 400, 2, length)
    assert not list(home.rglob("train_*"))


def test_the_ablations_leave_out_their_step():
    assert found("Shuffled", "dress-no-align").recovery["red"] < 0.5
    joint = found("levels", "dress-joint-cluster", clusters=6, partitions=1)
    assert joint.missed == ["blue", "noise"] and joint.to_dict()["partitions"][0]["classes"] == 6
    with pytest.raises(fewdiv.NotApplicable, match="fixed order"):
        found("levels", "dress-no-align")


def test_an_edit_is_never_stale_and_no_edit_is_cached(capsys):
    def is_fit_cached():
        asked = "--budget", "smoke", "--set", "meta_steps=1", "--set", "width=4", "--dry-run", "--json"
        printed = run_cli("eval", "-m", "dress", "-s", "toy", "--set", "encoder=mine.py:levels", *asked).out
        return json.loads(printed)["plan"][0]["fit_cached"]

    first = evaluate("levels")
    assert is_fit_cached() and evaluate("levels").created == first.created
    assert "not cached" not in capsys.readouterr().err
    Path("settings.py").write_text("CHANNELS = [2]\n")
    assert not is_fit_cached() and found("levels").missed == ["red", "green", "noise"]
    assert (first.diversity.partitions, evaluate("levels").diversity.partitions) == (2, 1)
    Path("mine.py").write_text(ENCODERS.replace("[:, CHANNELS,", "[:, :,"))
    assert evaluate("levels").diversity.partitions == 3


UNDECLARED = """
import os
import torch
import fewdiv

def function(images):
    return (255 * images[:, int(os.environ["CHANNEL"]), 1:].mean((1, 2)) / 60).floor()[:, None]

class Module(torch.nn.Module):
    def forward(self, images):
        return function(images)

class Features(fewdiv.FeatureMethod):
    def embed(self, images):
        return function(images)
"""


@pytest.mark.parametrize(
    ("method", "option", "name"),
    [
        ("dress", "encoder", "function"),
        ("dress", "encoder", "Module"),
        ("dress-joint-cluster", "encoder", "Features"),
        ("dress-no-disentangle", "encoder", "function"),
        ("prism", "features", "function"),
    ],
)
def test_an_encoder_that_does_not_ask_for_reuse_is_computed_again(monkeypatch, method, option, name):
    Path("undeclared.py").write_text(UNDECLARED)
    options = {option: f"undeclared.py:{name}"}
    for channel, colour in enumerate(["red", "green"]):
        monkeypatch.setenv("CHANNEL", str(channel))
        recovery = fewdiv.factors(method, "toy", budget="smoke", options=options).recovery
        assert max(recovery, key=recovery.get) == colour


def test_a_result_of_such_an_encoder_is_computed_again(monkeypatch):
    Path("mine.py").write_text(UNDECLARED)
    monkeypatch.setenv("CHANNEL", "0")
    assert evaluate("function").created != evaluate("function").created


def test_the_result_declares_what_the_encoder_learned_from():
    assert evaluate("Network").external_data == ["My photographs"]
    assert evaluate("Labelled").supervised
    result = evaluate("levels", "dress-no-disentangle")
    assert not (result.external_data or result.supervised or result.fitted_elsewhere)


def test_weights_that_are_not_declared_are_seen():
    torch.save(torch.ones(2), "weights.pt")
    Path("mine.py").write_text(
        ENCODERS + "def scaled(images): return levels(images) * torch.load('weights.pt')"
    )
    result = evaluate("scaled")
    assert result.fitted_elsewhere and "weights.pt" in result.inputs


SUBCLASSES = """
import fewdiv

class Own(fewdiv.dress.DressLearner):
    def partition(self, data, run):
        return [data.images(slice(None))[:, 1].mean((1, 2)) > 0.2]

class Signs(fewdiv.dress.Dress):
    def partition(self, data, run):
        return fewdiv.dress.codes(data, run, self.options)[..., 0].T > 0
"""


@pytest.mark.parametrize(
    ("method", "encoder", "pictures"),
    [
        ("dress", "mine.py:levels", ["tasks"]),
        ("dress", "mine.py:Shuffled", ["masks", "tasks"]),
        ("sub.py:Own", None, ["tasks"]),
        ("sub.py:Signs", "mine.py:Shuffled", ["masks", "tasks"]),
    ],
)
def test_inspect_trains_no_encoder_that_is_not_used(home, method, encoder, pictures):
    Path("sub.py").write_text(SUBCLASSES)
    options = ["--set", f"encoder={encoder}"] if encoder else []
    outcome = run_cli("inspect", "-m", method, "-s", "toy", "--budget", "smoke", *options)
    assert sorted(Path(line).stem.rpartition("-")[2] for line in outcome.out.split()) == pictures, outcome.err
    assert not list(home.rglob("train_*"))


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("fdea", "parts or FILE.py:NAME"),
        ("other.py:levels", "no file"),
        ("mine.py:level", "levels"),
        ("mine.py:NUMBER", "is no encoder"),
        ("mine.py:nan", "NaN"),
        ("mine.py:flat", r"shape \[64\]"),
        ("mine.py:wide", "2,048 at most"),
    ],
)
def test_a_wrong_encoder_is_refused(encoder, message):
    with pytest.raises(fewdiv.InputError, match=message):
        fewdiv.evaluate("dress", "toy", budget="smoke", options={"encoder": encoder})
