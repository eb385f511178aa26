import json
import os

import numpy as np
import pytest
import torch
from helpers import REPOSITORY, run_cli
from huggingface_hub import try_to_load_from_cache
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.torch import load_file, save_file
from scipy.spatial.distance import cosine, pdist, squareform
from torch import nn
from torch.nn import functional as F
from toy import make_toy

import fewdiv
from fewdiv.diversity.fisher import (
    embed_task,
    exact_fisher,
    fit_head,
    load_probe,
    sampled_fisher,
    weights_file,
)
from fewdiv.diversity.records import Measurement
from fewdiv.diversity.task2vec import draw_task, mean_distance, task2vec_distance
from fewdiv.home import home

CHEAP = "--metric", "task2vec", "--weights", "random", "--tasks", 5, "--images", 3


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def small_network(norm=False):
    """One convolution has more positions than weights a filter, and the other fewer."""
    layers = [
        nn.Conv2d(1, 3, 3, padding=1),
        *[nn.BatchNorm2d(3)] * norm,
        nn.ReLU(),
        nn.Conv2d(3, 4, 3, stride=2),
    ]
    probe = nn.Sequential(*layers, nn.Tanh(), nn.Flatten(), nn.Linear(16, 5), *[nn.BatchNorm1d(5)] * norm)
    return probe.double(), nn.Linear(5, 3).double(), torch.randn(6, 1, 6, 6).double()


def direct_fisher(probe, head, inputs):
    """One example and one label at a time."""
    weights, total = [value for name, value in probe.named_parameters() if name.endswith("weight")], 0
    for example in inputs.split(1):
        for label in range(3):
            log_chance = head(probe(example)).log_softmax(-1)[0, label]
            squares = [
                g.square().reshape(len(g), -1).mean(1) for g in torch.autograd.grad(log_chance, weights)
            ]
            total += log_chance.detach().exp() * torch.cat(squares)
    return total / len(inputs)


@pytest.mark.parametrize("norm", [False, True])
def test_the_exact_diagonal_is_the_direct_one(norm):
    probe, head, inputs = small_network(norm)
    found = exact_fisher(probe, head, inputs)
    assert probe.training
    batch = probe.eval()(inputs)
    torch.testing.assert_close(found, direct_fisher(probe, head, inputs), rtol=1e-9, atol=0)
    torch.testing.assert_close(batch, probe.train()(inputs))


@pytest.mark.parametrize("batch_size", [1, 8])
def test_the_sampled_diagonal_tends_to_the_direct_one(batch_size):
    probe, head, inputs = small_network()
    found = sampled_fisher(probe, head, inputs, 3000, batch_size)
    torch.testing.assert_close(found, direct_fisher(probe, head, inputs), rtol=0.1, atol=0)


def test_the_head_is_fitted():
    labels = torch.arange(30) % 3
    features, head = 3 * F.one_hot(labels, 8) + 0.3 * torch.randn(30, 8), nn.Linear(8, 3)
    fit_head(head, features, labels)
    assert F.cross_entropy(head(features), labels) < 0.2


def test_an_embedding_ignores_earlier_tasks_and_the_order_of_classes():
    probe, _, inputs = small_network(norm=True)
    embeddings = []
    for task, first in ((inputs, 0), (5 * inputs.flip(0) + 1, 0), (inputs, 1)):
        torch.manual_seed(0)
        embeddings.append(embed_task(probe, task, (first + torch.arange(6)) % 2))
    assert torch.allclose(embeddings[0], embeddings[2]) and not torch.allclose(*embeddings[:2])


@given(arrays(float, (2, 7), elements=st.floats(0.1, 100)), st.floats(0.1, 10))
def test_the_distance(pair, factor):
    a, b = pair
    assert task2vec_distance(a, b) == task2vec_distance(b, a)
    assert task2vec_distance(a, b) == pytest.approx(cosine(a / (a + b), b / (a + b)), abs=1e-5)
    assert task2vec_distance(a, factor * a) < 1e-9
    assert task2vec_distance([*a, 0], [*0 * b, 1]) == 1


def test_the_interval_covers_the_truth_where_one_over_pairs_would_not():
    random, truth, covered = np.random.default_rng(0), 2 / np.pi**0.5, []
    for _ in range(400):
        distances = pdist(random.normal(size=(30, 1)))
        mean, margin = mean_distance(squareform(distances))
        assert mean == pytest.approx(distances.mean())
        covered.append(abs(mean - truth) < np.array([margin, 1.96 * distances.std() / len(distances) ** 0.5]))
    over_tasks, over_pairs = np.mean(covered, 0)
    assert 0.91 < over_tasks < 0.98 and over_pairs < 0.6


def test_two_draws_of_a_task_share_their_classes():
    labels = np.arange(600) % 12
    partitions = fewdiv.attribute_partitions(labels[:, None])
    first, again, other = (draw_task(partitions, 3, 10, 0, *which) for which in ((0, 0), (0, 1), (1, 0)))
    assert sorted(labels[first].tolist()) == sorted(labels[again].tolist()) and len(np.unique(first)) == 30
    assert len({tuple(labels[draw_task(partitions, 3, 10, 0, 0, draw)[:, 0]]) for draw in range(9)}) > 1
    assert not np.array_equal(first, again) and set(labels[first].flat) != set(labels[other].flat)


@pytest.mark.parametrize(("name", "length"), [("resnet18", 9600), ("resnet34", 17024)])
def test_the_published_lengths(name, length):
    probe = load_probe(name, None)
    assert len(sampled_fisher(probe, nn.Linear(512, 2), torch.rand(4, 3, 32, 32), 1, 4)) == length


@pytest.mark.skipif(
    os.environ.get("CI") != "true"
    and not isinstance(try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors"), str),
    reason="the ImageNet weights are not downloaded; CI=true downloads them",
)
def test_real_weights_give_the_features_of_a_plain_resnet():
    file = weights_file("resnet18", "imagenet")
    stored, images = load_file(file), torch.randn(3, 3, 64, 64)

    def unit(x, conv, norm, stride=1):
        weight = stored[f"{conv}.weight"]
        statistics = (stored[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *statistics)

    x = F.max_pool2d(unit(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{place}" for stage in (1, 2, 3, 4) for place in (0, 1)):
        halves = f"{block}.downsample.0.weight" in stored
        y = unit(
            unit(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu(), f"{block}.conv2", f"{block}.bn2"
        )
        x = (y + (unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x)).relu()
    torch.testing.assert_close(load_probe("resnet18", file).eval()(images), x.mean((2, 3)))


def test_from_the_command_line_to_the_leaderboard(tmp_path, monkeypatch, light_task2vec):
    monkeypatch.chdir(tmp_path)
    make_toy()
    own = json.loads(run_cli("diversity", "-s", "toy", *CHEAP, "--json").out)
    assert own["method"] is None and 0 < own["floor"] < 1 and own["tasks"] == 5
    own = json.loads(run_cli("diversity", "-s", "toy", *CHEAP, "--tasks", 6, "--json").out)
    fewdiv.evaluate("supervised-all,supervised-oracle", "toy", budget="smoke")
    asked = "diversity", "-s", "toy", "-m", "supervised-all", "--budget", "smoke", *CHEAP
    trained = json.loads(run_cli(*asked, "--json").out)
    assert f"{trained['score']:.3f}" in run_cli(*asked).out and len(Measurement.load_all(home())) == 3

    board = json.loads(run_cli("leaderboard", "--view", "diversity", "--no-shipped", "--format", "json").out)
    cells = [cell for table in board["tables"] for cell in table["cells"] if cell["column"] == "Task2Vec"]
    shown = {cell["method"].split()[0]: cell["value"] for cell in cells}
    assert shown == {"supervised-all": trained["score"], "toy": own["score"]}
    assert run_cli("leaderboard", "--no-shipped", "--view", "diversity", "--format", "html").code == 0

    next(home().glob("task2vec/toy-*")).write_text('{"format": 99}')
    assert "newer fewdiv" in run_cli("leaderboard", "--no-shipped").err


def test_a_measurement_joins_the_shipped_row_of_its_revision(light_task2vec):
    make_toy()
    run_cli("diversity", "-s", "toy", "-m", "supervised-all", *CHEAP)
    (measurement,) = Measurement.load_all(home())
    shipped = next(REPOSITORY.glob("submissions/supervised-all/results/*/quick/*.json"))
    assert measurement.trainer.made(fewdiv.load_result(shipped))


@pytest.mark.parametrize("suite", ["toy-single", "toy-and"])
def test_the_other_kinds_of_task(suite, light_task2vec):
    make_toy()
    assert json.loads(run_cli("diversity", "-s", suite, "--json").out)["learnability"] > 60
    run_cli("diversity", "-s", suite, *CHEAP)
    (measurement,) = Measurement.load_all(home())
    assert measurement.suite == suite and measurement.test_factors and 0 < measurement.score < 1


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--probe", "vgg"), "resnet18"),
        (("--weights", "absent.safetensors"), "--weights FILE"),
        (("--weights", "other.safetensors"), "does not hold a resnet18"),
        (("--tasks", 1), "from 5"),
        (("--images", 500), "Lower --images"),
        (("--set", "width=8"), "--method"),
        (("--method", "fsda"), "no partitions"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, flags, named):
    monkeypatch.chdir(tmp_path)
    make_toy()
    save_file({"conv1.weight": torch.zeros(1)}, "other.safetensors")
    code, _, err = run_cli("diversity", "-s", "toy", *CHEAP, *flags)
    assert code == 2 and named in err


def test_an_unreachable_hub_names_the_way_round(monkeypatch):
    def unreachable(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(fewdiv.InputError, match=r"no route.*--weights FILE"):
        weights_file("resnet18", "imagenet")
