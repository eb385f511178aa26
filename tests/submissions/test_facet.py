import ast
import itertools

import numpy as np
import pytest
import scipy.linalg
import torch
from helpers import REPOSITORY
from toy import make_toy

import fewdiv
from fewdiv.contract.run import uncached
from fewdiv.identity.fingerprint import Fingerprint
from fewdiv.methods.registry import find_method
from fewdiv.submissions.facet import groups, maps


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def fitted(folder, pixels):
    source, run = find_method("facet"), fewdiv.Run(cache=folder)
    method = source.build(source.options("smoke", {"images": 400}))
    uncached(run, "fit", "key", lambda: method.fit(fewdiv.TrainingData(pixels), run))
    return method


def test_it_uses_the_public_interface_alone():
    trees = [ast.parse(file.read_text("utf-8")) for file in (REPOSITORY / "submissions/facet").glob("*.py")]
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert {each.module for each in imports if "fewdiv" in (each.module or "")} == {
        "fewdiv",
        "fewdiv.toolkit",
    }


def test_the_supports_choice_is_what_solves_the_room(room):
    chosen, even = (
        fewdiv.evaluate("facet", "room-object", budget="smoke", split="val", options={"sharpness": value})[0]
        for value in (0.6, 0)
    )
    assert not (chosen.supervised or chosen.transductive or chosen.external_data)
    assert chosen.accuracy > 95 > 90 > even.accuracy


def test_moments_are_numpys_far_from_the_origin():
    cells = 1000 + torch.randn(300, 2, 3) @ torch.randn(3, 3)
    moments = groups.Moments(cells[:50])
    for batch in cells.split(70):
        moments.add(batch)
    mean, covariance = moments.result()
    np.testing.assert_allclose(mean, cells.double().mean(0), rtol=1e-6)
    np.testing.assert_allclose(covariance[1], np.cov(cells[:, 1].T, bias=True), atol=1e-4)


def test_the_agreed_axes_are_scipys_generalised_eigenvectors(monkeypatch):
    monkeypatch.setattr(groups, "SHRINKAGE", 0)
    monkeypatch.setattr(groups, "FLOOR", 0)
    signal, noise = (torch.cov(torch.randn(6, 40).double()) for _ in range(2))
    ratios, axes = scipy.linalg.eigh(signal, noise, subset_by_index=(3, 5))
    found = groups.agreed_axes(signal[None], noise[None], 3)[0]
    np.testing.assert_allclose(found.abs(), np.abs(axes[:, ::-1]) / ratios.sum() ** 0.5, atol=1e-6)


def test_edges_ignore_colour():
    shape = (torch.rand(1, 1, 8, 8) > 0.5).float().repeat_interleave(8, 2).repeat_interleave(8, 3)
    red_on_blue, dark_on_light = torch.cat([shape, 0 * shape, 1 - shape], 1), 1 - shape.expand(1, 3, 64, 64)
    torch.testing.assert_close(maps.edges(red_on_blue), maps.edges(dark_on_light), atol=2e-3, rtol=0)
    assert maps.edges(red_on_blue).max() > 0.2


def test_it_tells_left_from_right(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 30, (420, 16, 16, 3), np.uint8)
    pixels[::2, 4:12, :5], pixels[1::2, 4:12, -5:] = 255, 255
    images, labels = torch.from_numpy(pixels[400:]).movedim(-1, 1)[None] / 255, torch.arange(20)[None] % 2
    images = fewdiv.toolkit.resize(images, 64)
    scores = fitted(tmp_path, pixels[:400]).predict(images[:, :10], labels[:, :10], images[:, 10:])
    assert torch.equal(scores.argmax(-1), labels[:, 10:])


def test_blank_training_images_give_finite_scores(tmp_path):
    method, images = fitted(tmp_path, np.zeros((5, 8, 8, 3), np.uint8)), torch.rand(1, 4, 3, 64, 64)
    assert method.predict(images, torch.tensor([[0, 1, 0, 1]]), images).isfinite().all()


def test_it_resumes_bit_for_bit(tmp_path, monkeypatch, capsys):
    pixels = np.random.default_rng(0).integers(0, 256, (400, 8, 8, 3), np.uint8)
    expected, calls, add = (
        fitted(tmp_path / "whole", pixels).state_dict(),
        itertools.count(),
        torch.Tensor.baddbmm_,
    )

    def interrupted(*arguments):
        if next(calls) == 20:  # eight a batch, so within the third
            raise KeyboardInterrupt
        return add(*arguments)

    monkeypatch.setenv("FEWDIV_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(torch.Tensor, "baddbmm_", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fitted(tmp_path / "broken", pixels)
    resumed = fitted(tmp_path / "broken", pixels).state_dict()
    assert "resuming at step 2 of 4" in capsys.readouterr().err
    assert Fingerprint(resumed).key() == Fingerprint(expected).key()


def test_no_features_is_refused():
    make_toy()
    with pytest.raises(fewdiv.InputError, match="no features left"):
        fewdiv.evaluate("facet", "toy", options=dict.fromkeys(["fine", "coarse", "edges", "colour"], 0))
