"""A head goes on any feature method, and is part of the result but not of the features."""

import json
import os
from pathlib import Path

import pytest
import torch
from helpers import run_cli
from synthetic_results import write_submission
from toy import make_toy

import fewdiv
from fewdiv.methods.registry import find_method

HEAD = """
from constants import SIGN


def nearest(support, targets, query, steps=1, penalty=0.5):
    means = targets.mT @ support / targets.sum(1)[..., None]
    return -SIGN * steps * penalty * (query[:, :, None] - means[:, None]).norm(dim=-1)


def centred(support, targets, query):
    return nearest(support - support.mean(1, keepdim=True), targets, query - query.mean(1, keepdim=True))


def classes(support, targets, query):
    return nearest(support, targets, query).argmax(-1)


def needy(support, targets, query, temperature):
    pass


centred.transductive = True
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    make_toy()
    Path("mine.py").write_text(HEAD)
    Path("constants.py").write_text("SIGN = 1")


def log(word):
    with open(os.environ["LOG"], "a") as file:
        print(word, file=file)


class Means(fewdiv.FeatureMethod):
    transductive = False
    reusable = True

    class Options(fewdiv.Options):
        steps: int = -7

    def fit(self, data, run):
        log("fit")

    def embed(self, images):
        log("embed")
        return images.mean((2, 3))


def run(method=Means, **options):
    (result,) = fewdiv.evaluate(method, "toy", episodes=30, options=options)
    return result


def test_an_edited_head_gives_a_new_result_from_the_same_features():
    centroid = run(head="centroid")
    work = Path("log").read_text()
    first = run(head="mine.py:nearest")
    assert first.predictions == centroid.predictions
    assert run(head="mine.py:nearest").path == first.path
    Path("constants.py").write_text("SIGN = -1")
    edited = run(head="mine.py:nearest")
    assert edited.accuracy == pytest.approx(100 - first.accuracy)
    assert edited.inputs.keys() == {"mine.py", "constants.py"}
    assert edited.inputs != first.inputs
    assert Path("log").read_text() == work


def test_a_heads_arguments_are_options_that_leave_the_methods_alone():
    plain = run(head="mine.py:nearest")
    work = Path("log").read_text()
    turned = run(head="mine.py:nearest", head_steps="-0.5")
    assert turned.accuracy == pytest.approx(100 - plain.accuracy)
    assert turned.overrides == {"head": "mine.py:nearest", "head_steps": -0.5}
    assert turned.options["steps"] == -7
    assert Path("log").read_text() == work


ECHO = """
from __future__ import annotations
from pathlib import Path

def echo(support, targets, query, free=None, flag=False, sizes=(1, 2), file=Path("a"),
         typed: float | None = None):
    return query @ support.mT @ targets
"""


@pytest.mark.parametrize(
    ("name", "annotation", "text", "expected"),
    [
        ("free", bool, "False", False),
        ("free", float, ".5", 0.5),
        ("free", float | None, "None", None),
        ("free", str, "word", "word"),
        ("flag", bool, "no", False),
        ("sizes", tuple[int, ...], "3", (3,)),
        ("sizes", tuple[int, ...], "3, 4", (3, 4)),
        ("sizes", tuple[str, ...], "a,b", ("a", "b")),
        ("file", Path, "7", Path("7")),
        ("typed", float | None, "1", 1.0),
    ],
)
def test_a_value_means_the_same_for_a_head_and_a_method(name, annotation, text, expected):
    Path("echo.py").write_text(ECHO)
    own = type("Options", (fewdiv.Options,), {"__annotations__": {name: annotation}, name: None})
    of_method = find_method(type("M", (fewdiv.Method,), {"Options": own})).options("quick", {name: text})
    of_head = find_method(Means).options("quick", {"head": "echo.py:echo", name: text})
    assert repr(getattr(of_head, name)) == repr(getattr(of_method, name)) == repr(expected)


def test_tune_tries_a_heads_options():
    flags = "--suite", "toy", "--budget", "smoke", "--set", "head=mine.py:nearest"
    code, out, err = run_cli("tune", "pixel-ridge", *flags, "--grid", "steps=-1,1", "--json")
    assert code == 0, err
    assert json.loads(out)["chosen"] == {"steps": 1}


def test_a_users_penalty_is_not_the_methods():
    assert run("pixel-ridge", head="mine.py:nearest").options["penalty"] == 0.5
    assert run("pixel-ridge", head="mine.py:nearest", penalty=0.01).overrides["penalty"] == 0.01
    assert run("pixel-ridge", head="sparse").options["penalty"] == 0.01


def test_a_head_declares_its_own_transduction():
    heads = "mine.py:nearest", "mine.py:centred", "tim"
    assert [run(head=head).transductive for head in heads] == [False, True, True]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"head": "logistik"}, "Did you mean 'logistic'"),
        ({"head": "mine.py:neerest"}, "Did you mean 'nearest'"),
        ({"head": "mine.py"}, "FILE.py:NAME"),
        ({"head": "gone.py:nearest"}, "no file"),
        ({"head": "mine.py:needy"}, "a default for any other argument"),
        ({"head": "mine.py:SIGN"}, "not a head"),
        ({"head": print}, "FILE.py:NAME"),
        ({"head": "sparse", "sparsity": 1}, "less than 1"),
        ({"head": "knn", "sparsity": 0.5}, "Unknown option 'sparsity'"),
    ],
)
@pytest.mark.parametrize("method", [Means, "facet"])
def test_a_wrong_head_is_refused_before_any_work(method, options, named, home):
    with pytest.raises(fewdiv.InputError, match=named):
        run(method, **options)
    assert not (home / "fits").exists()


def test_a_head_that_returns_no_scores_is_named():
    with pytest.raises(fewdiv.RunError, match=r"mine.py:classes returned a Tensor of shape \[30, 10\]"):
        run(head="mine.py:classes")


def test_a_worker_loads_the_head_that_a_submission_names():
    folder = write_submission(Path("submissions/mine"), entry="pixel-ridge")
    with (folder / "submission.toml").open("a") as manifest:
        manifest.write('[options]\nhead = "own.py:nearest"\nsteps = -1\n')
    (folder / "own.py").write_text(HEAD.replace("from constants import SIGN", "SIGN = 1"))
    assert run_cli("eval", "-m", "mine", "-s", "toy", "--episodes", "30", "--jobs", "2").code == 0
    (result,) = fewdiv.load_results()
    assert result.accuracy == pytest.approx(100 - run("pixel-ridge", head="centroid").accuracy)
    assert (result.overrides, list(result.inputs)) == ({}, ["own.py"])


class Contrary(fewdiv.FeatureMethod):
    def embed(self, images):
        return images.mean((2, 3))

    def classify(self, support, labels, query):
        return -fewdiv.toolkit.ridge_scores(support, fewdiv.toolkit.one_hot(labels), query)


class Delegating(Contrary):
    def classify(self, support, labels, query):
        return -fewdiv.FeatureMethod.classify(self, support, labels, query)


class Predicting(Delegating):
    def predict(self, support, labels, query):
        return torch.zeros(*query.shape[:2], 2)


def test_a_result_names_the_head_that_gave_its_scores():
    own, replaced, passed_on = run(Contrary), run(Contrary, head="ridge"), run(Delegating, head="ridge")
    assert "head" not in own.options
    assert (replaced.overrides, passed_on.overrides) == ({"head": "ridge"}, {})
    assert own.accuracy == passed_on.accuracy == pytest.approx(100 - replaced.accuracy)
    assert "head" not in run(Predicting).options
    with pytest.raises(fewdiv.InputError, match="ignores the head 'knn'"):
        run(Predicting, head="knn")


class Overflowing(fewdiv.FeatureMethod):
    def embed(self, images):
        return (1e6 * images.mean((2, 3))).half()


def test_features_that_are_not_finite_are_refused():
    with pytest.raises(fewdiv.RunError, match="infinite features"):
        run(Overflowing, head="knn")
    images = torch.ones(1, 2, 3, 4, 4)
    with pytest.raises(fewdiv.RunError, match="infinite features"):
        Overflowing().predict(images, torch.tensor([[0, 1]]), images)
