import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from toy import make_toy

import fewdiv
from fewdiv.dress import ablations
from fewdiv.methods.registry import find_method
from fewdiv.runs.check import sample_data


def partition(name, cache, **options):
    source = find_method(name)
    return source.build(source.options("smoke", options)).partition(
        sample_data("curated", labelled=False), fewdiv.Run(cache=cache)
    )


def stored(cache, stage):
    return len(list(cache.glob(f"{stage}-*.safetensors")))


@pytest.mark.parametrize("name", ["dress-no-disentangle", "dress-no-align", "dress-joint-cluster"])
def test_each_is_marked_as_an_ablation(name):
    assert find_method(name).submission.ablation_of == "dress"


def test_no_align_is_not_applicable_without_slots_and_trains_nothing(room, home):
    results = fewdiv.evaluate(["dress-no-align", "pixel-ridge"], "builtin", budget="smoke", episodes=2)
    assert {result.method for result in results} == {"pixel-ridge"}
    assert [skip["reason"][:14] for skip in results.skipped] == ["not applicable"] * 2
    assert not list(home.rglob("train_*"))


def test_no_align_runs_with_slots():
    make_toy()
    options = {"encoder": "parts", "concepts": 2, "meta_steps": 1}
    (result,) = fewdiv.evaluate("dress-no-align", "toy", budget="smoke", episodes=2, options=options)
    assert result.diversity.partitions == 2


def test_no_align_clusters_the_same_slots_in_another_order(tmp_path):
    aligned, unaligned = (partition(name, tmp_path, encoder="lsd") for name in ("dress", "dress-no-align"))
    assert stored(tmp_path, "train_lsd") == stored(tmp_path, "encode_slots") == 1
    assert aligned.shape == unaligned.shape
    assert not torch.equal(aligned, unaligned)


@pytest.mark.parametrize("encoder", ["fdae", "lsd"])
def test_joint_clustering_reuses_the_encoder_of_dress(tmp_path, encoder):
    partition("dress", tmp_path, encoder=encoder)
    before = stored(tmp_path, "*")
    assert partition("dress-joint-cluster", tmp_path, encoder=encoder, partitions=2).shape == (2, 640)
    assert stored(tmp_path, "*") == before + 1


def test_joint_clusters_mix_the_dimensions_leading_components():
    torch.manual_seed(0)
    bits = torch.randint(2, (200, 2))
    latents = torch.stack([4.0 * bits, torch.randn(200, 2)], dim=2).half()
    labels = ablations.cluster_jointly(fewdiv.Run(), latents, 1, 1, 4)[0]
    assert adjusted_rand_score(2 * bits[:, 0] + bits[:, 1], labels) == 1


def test_no_disentangle_clusters_each_number_by_itself(tmp_path, monkeypatch):
    levels = np.random.default_rng(0).integers(0, 3, (200, 5))
    monkeypatch.setattr(ablations, "dino_features", lambda *_: torch.from_numpy(levels).half())
    labels = partition("dress-no-disentangle", tmp_path, clusters=3)
    assert [adjusted_rand_score(levels[:, d], labels[d, :200]) for d in range(5)] == [1] * 5
    assert labels.shape == (5, 640)
    assert (labels[:, 200:] == -1).all()
