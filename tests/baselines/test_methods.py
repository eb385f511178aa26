"""What holds for every baseline."""

import itertools

import numpy as np
import pytest
import torch

import fewdiv
from fewdiv.methods.registry import find_method
from fewdiv.runs.check import sample_batch, sample_data

ENCODERS = ["ptft", "psco", "meta-gmvae", "cactus-dc"]
# Whether each is transductive, and whether it has external data.
DECLARATIONS = {
    "ptft": (False, False),
    "psco": (False, False),
    "pixel-ridge": (False, False),
    "meta-gmvae": (True, False),
    "cactus-dc": (False, False),
    "random-partitions": (False, False),
    "dress-joint-cluster": (False, False),
    "dino-ridge": (False, True),
    "cactus-dino": (False, True),
    "dress-no-disentangle": (False, True),
}


@pytest.mark.parametrize("name", DECLARATIONS)
def test_declares_itself(name):
    source = find_method(name)
    method = source.build(source.options("smoke"))
    assert not method.supervised
    assert (method.transductive, bool(method.external_data)) == DECLARATIONS[name]


def test_the_declarations_reach_the_results_on_builtin(room):
    """One method of each kind. The tests of `fewdiv check` and of the revisions fit all of them."""
    names = ["ptft", "meta-gmvae", "random-partitions"]
    results = fewdiv.evaluate(names, "builtin", budget="smoke", episodes=4)
    found = {(result.method, result.suite) for result in results}
    assert found == set(itertools.product(names, ["room-object", "room-scene"]))
    for result in results:
        assert not result.supervised
        assert (result.transductive, bool(result.external_data)) == DECLARATIONS[result.method]


def weights_of(method):
    """Those of its encoder, or for CACTUs those of the learner that the encoder's features have trained."""
    return method.network.state_dict() if hasattr(method, "network") else method.weights


@pytest.mark.parametrize("name", ENCODERS)
def test_resumes_bit_for_bit(fit, monkeypatch, capsys, name):
    # DeepCluster is stopped within its second epoch of four steps.
    options = {"encoder_steps": 10} | ({"encoder_images": 64, "meta_steps": 1} if name == "cactus-dc" else {})
    expected = weights_of(fit(name, folder="whole", **options))

    steps, backward = itertools.count(), torch.Tensor.backward

    def interrupted(loss):
        if next(steps) == 6:
            raise KeyboardInterrupt
        backward(loss)

    monkeypatch.setenv("FEWDIV_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(torch.Tensor, "backward", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(name, **options)
    resumed = weights_of(fit(name, **options))
    assert "resuming at step 6 of 10" in capsys.readouterr().err
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["ptft", "psco", "meta-gmvae"])
def test_takes_more_ways_and_one_shot(fit, name):
    images = sample_data("curated", labelled=False).images(np.arange(16).reshape(2, 8), 16)
    scores = fit(name, ways=5).predict(images[:, :5], torch.arange(5).repeat(2, 1), images[:, 5:])
    assert scores.shape == (2, 3, 5)
    assert scores.isfinite().all()


@pytest.mark.parametrize("name", ENCODERS)
def test_divergence_is_an_error(fit, name):
    with pytest.raises(fewdiv.RunError, match="Lower encoder_lr"):
        fit(name, encoder_lr=1e30)


@pytest.mark.parametrize(("name", "kind", "size"), [("ptft", "faces", 128), ("psco", "other", 64)])
def test_the_published_size_follows_the_kind_of_images(fit, name, kind, size):
    data = fewdiv.TrainingData(np.random.default_rng(0).integers(0, 256, (8, 28, 28, 3), np.uint8), kind=kind)
    method = fit(name, data=data, image_size=None, encoder_steps=1)
    assert method.size == size
    assert method.predict(*sample_batch(28, 0, count=1)[:3]).shape == (1, 10, 2)


def test_pixel_ridge_is_scikit_learns_ridge(fit):
    from sklearn.linear_model import Ridge

    support, labels, query, _ = sample_batch(16, 0, count=1)
    known = support[0].flatten(1).double().numpy()
    ridge = Ridge(alpha=0.1 * known.var(0).sum()).fit(known, np.eye(2)[labels[0]])
    scores = fit("pixel-ridge", penalty=0.1).predict(support, labels, query)
    np.testing.assert_allclose(scores[0], ridge.predict(query[0].flatten(1).numpy()), atol=1e-4)


def test_random_partitions_say_nothing_of_the_factors_or_of_each_other():
    from sklearn.metrics import adjusted_rand_score

    source, data = find_method("random-partitions"), sample_data("curated", labelled=True)
    first, *others = source.build(source.options("smoke")).partition(data, fewdiv.Run()).numpy()
    assert len(np.unique(first)) == 8
    assert max(abs(adjusted_rand_score(first, other)) for other in [*others, *data.factors.T]) < 0.02
