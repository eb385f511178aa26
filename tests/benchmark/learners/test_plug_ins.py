"""Choosing a learner and a network: their options, the user's own, and the work that they share."""

import numpy as np
import pytest
import torch
from helpers import run_cli
from tiny_models import save_family
from toy import make_toy

import fewdiv
from fewdiv import devices
from fewdiv.learners import LEARNERS, warm_start
from fewdiv.methods.registry import find_method
from fewdiv.tasks.partitions import LabelPartitions

MINE = """
from torch import nn
import fewdiv

class Nearest(fewdiv.MetaLearner):
    class Options(fewdiv.MetaLearner.Options):
        clusters: float = 1.0
    presets = {"smoke": {"clusters": 2.0}}
    transductive = True

    def forward(self, support, labels, query):
        similarities = self.features(query) @ self.features(support).mT
        return SIGN * self.options.clusters * similarities @ self.targets(labels)

SIGN = 1

def colours(length=8):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(3), nn.Linear(3, length))

def misfit():
    return nn.Linear(5, 5)
"""


class Colours(fewdiv.PartitionMethod):
    def partition(self, data, run):
        return (data.images(slice(None)).mean((2, 3)).T * 255 // 60).long()


@pytest.fixture(autouse=True)
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fewdiv.diversity.iou.LEARNABILITY_EPISODES", 25)
    (tmp_path / "mine.py").write_text(MINE)
    make_toy()


def run(method=Colours, shape=None, **options):
    (result,) = fewdiv.evaluate(method, "toy", budget="smoke", episodes=60, options=options, **shape or {})
    return result


def stored(home, stage):
    return len(list(home.glob(f"fits/{stage}-*.safetensors")))


@pytest.mark.parametrize("learner", ["maml", "fomaml", "anil", "protonet", "ridge", "in-context"])
def test_meta_training_improves_a_learner(learner):
    shared = {"learner": learner, "network": "conv4", "width": 4, "warm_start_steps": 0, "meta_batch": 4}
    shared |= {"inner_steps": 1} if "maml" in learner else {}
    shared |= {"meta_lr": 0.001, "meta_batch": 16} if learner == "in-context" else {"meta_lr": 0.005}
    before, after = (run(meta_steps=steps, **shared).accuracy for steps in (0, 50))
    assert after > before + 2


def test_a_warm_start_helps_and_is_shared_by_the_learners_of_a_network(home):
    cold = run("supervised-oracle", learner="protonet", warm_start_steps=0, meta_steps=0).accuracy
    for learner in ("protonet", "gated", "infer"):
        assert run("supervised-oracle", learner=learner, warm_start_steps=40).accuracy > cold + 3
    assert stored(home, "warm_start") == 1


def test_on_few_images_gated_also_sees_what_its_partitions_leave_out(monkeypatch):
    class Blind(fewdiv.PartitionMethod):
        def partition(self, data, run):
            return [np.arange(len(data)) % 4]

    with_pixels = run(Blind, width=1, warm_start_steps=30).accuracy
    monkeypatch.setattr("fewdiv.methods.partition_method.FEW_IMAGES", 0)
    assert with_pixels > run(Blind, width=1, warm_start_steps=30).accuracy + 5


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_takes_three_ways_and_one_shot_and_records_only_its_own_options(learner):
    result = run(shape={"ways": 3, "shots": 1}, learner=learner)
    assert result.overrides == ({} if learner == "gated" else {"learner": learner})
    assert result.options["warm_start_steps"] == 4
    is_maml = learner in ("maml", "fomaml", "reptile")
    assert (
        result.transductive == ("norm" in result.options) == ("temperature" not in result.options) == is_maml
    )
    assert ("meta_steps" in result.options) == (learner != "infer")


@pytest.mark.parametrize("budget", ["smoke", "quick", "long", "paper"])
def test_maml_is_the_published_learner_at_any_budget(budget):
    options = find_method("dress").options(budget, {"learner": "maml"})
    published = {"network": "conv4", "width": 32, "inner_steps": 5, "inner_lr": 0.05, "meta_lr": 0.001}
    assert vars(options).items() >= published.items() and options.norm == "batch"


def test_the_paper_preset_is_the_published_method():
    published = {"learner": "maml", "warm_start_steps": 0, "image_size": 84, "meta_steps": 30_000}
    published |= {"meta_batch": 8, "clusters": 200, "images": None, "encoder_size": "published"}
    assert vars(find_method("dress").options("paper")).items() >= published.items()


def test_own_plug_ins_train_on_dresss_tasks_without_training_its_encoder_again(home, tmp_path, capsys):
    run("dress")
    capsys.readouterr()
    mine = {"learner": "mine.py:Nearest", "network": "mine.py:colours", "warm_start_steps": 0}
    result = run("dress", length=5, **mine)
    assert stored(home, "train_map_fdae") == stored(home, "cluster_dimensions") == 1
    assert result.overrides == mine | {"length": 5} and result.transductive and "mine.py" in result.inputs
    assert (result.options["clusters"], result.options["learner_clusters"]) == (8, 2.0)
    assert result.accuracy > 58

    (tmp_path / "mine.py").write_text(MINE.replace("SIGN = 1", "SIGN = -1"))
    assert run("dress", length=5, **mine).accuracy < 42


@pytest.mark.parametrize("declared", [False, True])
def test_an_own_learner_is_trained_again_unless_it_asks_for_reuse(declared, tmp_path):
    counting = (
        "    def meta_train(self, episodes, run):\n        print(len(episodes), file=open('log', 'a'))\n"
    )
    text = MINE.replace("    transductive = True\n", f"    reusable = {declared}\n{counting}")
    (tmp_path / "mine.py").write_text(text)
    for _ in range(2):
        run("random-partitions", learner="mine.py:Nearest")
    assert (tmp_path / "log").read_text().split() == ["4"] * (1 if declared else 2)


def test_a_frozen_backbones_features_serve_every_learner_and_seed(home, tmp_path):
    save_family("dinov2", tmp_path / "model")
    for seed, learner in enumerate(["gated", "mine.py:Nearest", "maml"]):
        result = run(shape={"seeds": [seed]}, learner=learner, network="hf:model")
        assert "model" in result.external_data[0]
    assert stored(home, "embed_by_backbone") == 1


@pytest.mark.parametrize("learner", ["gated", "protonet", "maml"])
def test_a_fit_passes_the_contracts_checks(learner):
    outcome = run_cli("check", "random-partitions", "--set", f"learner={learner}")
    assert outcome.code == 0, outcome.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "gatd"}, "Did you mean 'gated'"),
        ({"network": "resnet"}, "resnet12.*FILE.py:NAME or hf:ID"),
        ({"learner": "mine.py:colours"}, "subclass of fewdiv.MetaLearner"),
        ({"network": "mine.py:misfit"}, "no features.*image_size"),
        ({"network": "mine.py:SIGN"}, "not a network"),
        ({"warm_start_steps": 0}, "only a warm start makes"),
        ({"learner": "infer", "meta_steps": 5}, "Unknown option"),
        ({"learner": "maml", "network": "strided", "precision": "bfloat16"}, "Only MAML on conv4"),
    ],
)
def test_a_bad_choice_is_refused_before_the_encoder_trains(options, message, home, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)
    with pytest.raises(fewdiv.InputError, match=message):
        run("dress", **options)
    assert stored(home, "train_map_fdae") == 0


def test_a_methods_preset_for_its_learner_does_not_reach_another():
    class Slow(Colours):
        presets = {"quick": {"learner": "maml", "inner_steps": 2, "norm": "support"}}

    class Child(Slow):
        pass

    source = find_method(Child)
    assert (source.options("quick").inner_steps, source.options("quick").norm) == (2, "support")
    assert source.options("quick", {"learner": "gated"}).inner_steps == LEARNERS["gated"].Options.inner_steps


@pytest.mark.parametrize(("has_bfloat16", "used"), [(True, "bfloat16"), (False, "float32")])
def test_the_precision_recorded_is_the_one_used(monkeypatch, has_bfloat16, used):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: has_bfloat16)
    options = {"learner": "maml", "width": 4, "meta_steps": 2}
    asked, plain = (
        fewdiv.load_method(Colours, "toy", budget="smoke", options=options | {"precision": each})
        for each in ("bfloat16", "float32")
    )
    assert (asked.precision, plain.precision) == (used, "float32")
    assert torch.equal(asked.learner._flat(), plain.learner._flat()) == (used == "float32")


def test_the_warm_start_learns_the_factors_behind_tasks_or_a_sample_of_many_partitions(monkeypatch):
    factors = np.random.default_rng(0).integers(-1, 3, (600, 4))
    for kind in ("pair", "single", "and"):
        table = warm_start.label_table(fewdiv.attribute_partitions(factors, kind=kind), seed=0)
        assert sorted(map(tuple, table.T)) == sorted(map(tuple, factors.T))
    monkeypatch.setattr(warm_start, "MAX_OUTPUTS", 7)
    assert warm_start.label_table(LabelPartitions(factors.T), seed=0).shape == (600, 2)
