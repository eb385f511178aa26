"""Ordinary PyTorch habits in a method's file give the right number, or a message that names the habit."""

import collections
import errno
import os
import shutil
import types
from pathlib import Path

import pytest
import torch
from helpers import run_cli
from torch import nn
from toy import Centroid, make_toy

import fewdiv
from fewdiv import home
from fewdiv.cache.state_files import load_state
from fewdiv.errors import Diverged


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    make_toy()
    monkeypatch.chdir(tmp_path)


def predictions(method):
    return fewdiv.evaluate(method, "toy", episodes=10)[0].predictions


class Means(fewdiv.FeatureMethod):
    def embed(self, images):
        return images.mean((2, 3))


HOLDERS = {
    "an attribute": lambda net: net,
    "a list": lambda net: [net][0],
    "a closure": lambda net: lambda features: net(features),
    "an object": lambda net: types.SimpleNamespace(net=net).net.__call__,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_encoder_left_in_training_mode_is_scored_in_eval_mode(holder, capsys):
    class Forgot(Means):
        def fit(self, data, run):
            self.net = HOLDERS[holder](nn.Sequential(nn.Dropout(0.9), nn.BatchNorm1d(3)))

        def embed(self, images):
            return self.net(super().embed(images))

    assert predictions(Forgot) == predictions(Means)
    assert "left BatchNorm1d, Dropout in training mode" in capsys.readouterr().err


def test_in_predict_dropout_is_switched_off_and_the_rest_is_reported(capsys):
    class Dropping(Centroid):
        def predict(self, support, labels, query):
            return nn.Dropout(0.9)(super().predict(support, labels, query))

    class Leaking(Centroid):
        def predict(self, support, labels, query):
            scores = super().predict(support, labels, query)
            return nn.BatchNorm1d(10)(nn.functional.dropout(scores))

    expected = predictions(Centroid)
    assert "Warning" not in capsys.readouterr().err
    assert predictions(Dropping) == expected
    assert "left Dropout in training mode" in capsys.readouterr().err
    predictions(Leaking)
    warnings = capsys.readouterr().err
    assert "BatchNorm1d in training mode" in warnings and "drew random numbers" in warnings


def test_eval_mode_survives_the_cache_inside_containers():
    class Nested(Centroid):
        def __init__(self, options, device):
            super().__init__(options, device)
            self.parts = {"nets": [types.SimpleNamespace(net=nn.Identity())]}

        def fit(self, data, run):
            self.parts["nets"][0].net.eval()

        def state_dict(self):
            return {}

        def predict(self, support, labels, query):
            assert not self.parts["nets"][0].net.training
            return super().predict(support, labels, query)

    assert predictions(Nested) == predictions(Centroid)


MEDDLER = """
import os, torch, fewdiv
torch.set_grad_enabled(False)
torch.set_default_dtype(torch.float64)
torch.set_num_threads(3)
os.environ["MEDDLED"] = "yes"
os.chdir("..")

class Meddler(fewdiv.FeatureMethod):
    def fit(self, data, run):
        assert torch.ones(1).dtype == torch.float64 and os.environ["MEDDLED"]
        torch.set_float32_matmul_precision("medium")

    def embed(self, images):
        return images
"""


def settings():
    precision = torch.get_default_dtype(), torch.get_float32_matmul_precision()
    return torch.is_grad_enabled(), precision, torch.get_num_threads(), os.getcwd(), os.getenv("MEDDLED")


def test_what_a_file_sets_holds_for_its_own_method_alone(capsys):
    class Witness(Centroid):
        def fit(self, data, run):
            print(settings())

    Path("meddler.py").write_text(MEDDLER)
    before = settings()
    fewdiv.evaluate(["meddler.py:Meddler", Witness], "toy", episodes=2)
    assert capsys.readouterr().out.strip() == str(before) == str(settings())


def test_a_stage_is_not_shared_across_default_dtypes():
    def draw(run):
        return torch.rand(1)

    fewdiv.Run().stage(draw)
    torch.set_default_dtype(torch.float64)
    try:
        assert fewdiv.Run().stage(draw).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("line", ["sys.exit(0)", "argparse.ArgumentParser().parse_args()"])
def test_a_file_that_exits_on_import_is_an_error(line):
    Path("script.py").write_text(f"import argparse, sys\n{line}\n")
    outcome = run_cli("eval", "-m", "script.py:M", "-s", "toy")
    assert outcome.code == 1 and "ended the program in importing" in outcome.err and "__main__" in outcome.err


LOADER = """
import torch, fewdiv
from .neighbour import Images

def collate(images):
    return torch.stack(images)

class Centred(fewdiv.FeatureMethod):
    def fit(self, data, run):
        how = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": collate, "timeout": 120}
        loaded = torch.cat(list(torch.utils.data.DataLoader(Images(data), 64, **how)))
        assert torch.equal(loaded, data.images(slice(None)))

    def embed(self, images):
        return images.mean((2, 3))
"""
NEIGHBOUR = """
class Images:
    def __init__(self, data): self.data = data
    def __len__(self): return len(self.data)
    def __getitem__(self, index): return self.data.images(index)
"""


def test_spawned_workers_find_the_methods_file():
    Path("method.py").write_text(LOADER)
    Path("neighbour.py").write_text(NEIGHBOUR)
    assert predictions("method.py:Centred") == predictions(Means)


NEIGHBOURLY = """
import fewdiv
from models import net

class {name}(fewdiv.FeatureMethod):
    def __init__(self, options, device):
        super().__init__(options, device)
        import lazily_imported_{name}

    def embed(self, images):
        return images[:, net.CHANNEL].mean((1, 2))[:, None]
"""


def test_two_methods_never_get_each_others_neighbours():
    for name, channel in (("Red", 0), ("Blue", 2)):
        Path(name, "models").mkdir(parents=True)
        Path(name, "models/net.py").write_text(f"CHANNEL = {channel}")
        Path(name, f"lazily_imported_{name}.py").touch()
        Path(name, "m.py").write_text(NEIGHBOURLY.format(name=name))
    red, blue = fewdiv.evaluate("Red/m.py:Red,Blue/m.py:Blue", "toy", episodes=20)
    assert blue.accuracy < 70 < red.accuracy


KEEPER = """
import torch, fewdiv

class Net(torch.nn.Module):
    def forward(self, images):
        return images[:, {channel}].mean((1, 2))[:, None]

class Keeper(fewdiv.FeatureMethod):
    reusable = True

    def fit(self, data, run):
        print("fitting")
        self.net = Net()

    def embed(self, images):
        return self.net(images)
"""


def test_a_cached_module_is_never_rebuilt_with_the_class_of_another_file(capsys):
    Path("m.py").write_text(KEEPER.format(channel=0))
    fewdiv.evaluate("m.py:Keeper", "toy", episodes=20)
    assert fewdiv.evaluate("m.py:Keeper", "toy", episodes=20, shots=3)[0].accuracy > 90
    assert capsys.readouterr().out == "fitting\n"
    Path("old.py").write_text(KEEPER.format(channel=0))
    Path("m.py").write_text(KEEPER.format(channel=2))
    assert fewdiv.evaluate("old.py:Keeper", "toy", episodes=20, shots=4)[0].accuracy > 90


def test_a_stage_that_cannot_be_stored_still_gives_its_value(capsys):
    assert fewdiv.Run().stage(lambda run: abs)(-2) == 2
    assert "is computed again each time" in capsys.readouterr().err


def test_a_fit_that_cannot_be_stored_predicts_as_fit_left_it():
    class Counting(Centroid):
        def fit(self, data, run):
            self.counts = collections.defaultdict(lambda: 0, step=abs)

        def load_state_dict(self, state):
            self.counts["loads"] += 1

        def predict(self, support, labels, query):
            return super().predict(support, labels, query) * (-1) ** self.counts["loads"]

    assert predictions(Counting) == predictions(Centroid)


def test_a_copied_or_hidden_submission_is_pointed_out():
    run_cli("new", "mine")
    shutil.copytree("submissions/mine", "submissions/pixel-ridge")
    flags = "-s", "toy", "--budget", "smoke", "--dry-run"
    assert "give it the name of its folder" in run_cli("eval", "-m", "submissions/pixel-ridge", *flags).err
    assert "is the shipped method" in run_cli("eval", "-m", "pixel-ridge", *flags).err
    assert "Warning" not in run_cli("eval", "-m", "mine,fsda", *flags).err


@pytest.mark.parametrize("where", ["embed", "gathering"])
def test_running_out_of_memory_has_no_traceback(where):
    class Huge(fewdiv.FeatureMethod):
        def embed(self, images):
            if where == "embed":
                return torch.empty(len(images), 1 << 50)
            return torch.zeros(1, 1).expand(len(images), 1 << 50)

    with pytest.raises(fewdiv.RunError, match=r"(?i)memory.*image_size") as caught:
        predictions(Huge)
    assert not caught.value.trace


def test_divergence_stops_a_loop_and_keeps_the_sound_checkpoint(monkeypatch, capsys):
    def train(run, steps):
        weights = torch.zeros(1, requires_grad=True)
        optimizer, best = torch.optim.SGD([weights], 1), torch.tensor(torch.inf)
        for step in run.loop("Training", steps, weights=weights, optimizer=optimizer, best=best):
            print(step)
            weights.grad = torch.tensor([torch.nan if step == 3 else 1.0])
            optimizer.step()

    with pytest.raises(Diverged, match="by step 100"):
        fewdiv.Run().stage(train, 200_000)
    assert capsys.readouterr().out.split()[-1] == "99"
    monkeypatch.setenv("FEWDIV_CHECKPOINT_SECONDS", "0")
    with pytest.raises(Diverged, match="by step 4"):
        fewdiv.Run().stage(train, 200_000)
    (path,) = home.fits_folder().glob("train-*.checkpoints/*")
    assert load_state(path)["parts"]["weights"].item() == -3


def test_a_repeated_setting_is_refused():
    outcome = run_cli("eval", "-m", "fsda", "-s", "toy", "--set", "inner_lr=1", "--set", "inner-lr=2")
    assert outcome.code == 2 and "--set inner_lr` was given twice, as 1 and 2" in outcome.err


def test_new_can_be_run_again_after_a_full_disk(monkeypatch):
    calls = []

    def full_at_the_second_file(_):
        calls.append(1)
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_at_the_second_file)
    assert "disk is full" in run_cli("new", "mine").err
    assert run_cli("new", "mine").code == 0


def test_a_new_home_keeps_results_out_of_the_cache_and_an_old_one_stays(tmp_path, monkeypatch):
    monkeypatch.delenv("FEWDIV_HOME")
    cache, data = tmp_path / "cache", tmp_path / "share"
    monkeypatch.setattr(home, "user_cache_path", lambda name: cache)
    monkeypatch.setattr(home, "user_data_path", lambda name: data)
    make_toy()
    predictions(Centroid)
    assert {path.name for path in data.iterdir()} == {"data", "results"}
    assert {path.name for path in cache.iterdir()} == {"fits"}
    (data / "data").rename(cache / "data")
    assert fewdiv.evaluate(Centroid, "toy", episodes=2)[0].path.is_relative_to(cache / "results")
