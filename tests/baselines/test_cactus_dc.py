import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from fewdiv.baselines import cactus_dc
from fewdiv.baselines.cactus_dc import AlexNet, balanced_draw, whitened_features
from fewdiv.runs.check import sample_data


def test_the_published_network_has_alexnets_shape():
    network = AlexNet(224, 96, 16)
    shapes = [tuple(weight.shape[:3]) for weight in network.parameters() if weight.ndim > 1]
    convs = [(96, 3, 11), (256, 96, 5), (384, 256, 3), (384, 384, 3), (256, 384, 3)]
    assert shapes == [*convs, (16, 9216), (16, 16)]


@pytest.mark.parametrize("sample", [100, 60])
def test_features_are_whitened_then_of_unit_length(monkeypatch, sample):
    monkeypatch.setattr(cactus_dc, "PCA_SAMPLE", sample)
    network, data = AlexNet(32, 6, 16), sample_data("curated", labelled=False)
    found = whitened_features(network, data, 100, 4).numpy()
    raw = network(data.images(slice(100), 32)).detach().double().numpy()
    whitened = PCA(4, whiten=True).fit(raw[:sample]).transform(raw)
    np.testing.assert_allclose(np.cov(whitened[:sample].T), np.eye(4), atol=1e-6)
    np.testing.assert_allclose(found @ found.T, normalize(whitened) @ normalize(whitened).T, atol=1e-3)


def test_encoding_is_repeatable_and_independent_of_the_batch():
    network, data = AlexNet(32, 6, 16), sample_data("curated", labelled=False)
    assert torch.equal(*(whitened_features(network.train(), data, 50, 4) for _ in range(2)))
    images = data.images(slice(8), 32)
    torch.testing.assert_close(network(images)[:2], network(images[:2]))


@given(st.lists(st.integers(0, 12), min_size=1, max_size=200))
def test_clusters_are_drawn_equally(labels):
    drawn = torch.tensor(labels)[balanced_draw(torch.tensor(labels))]
    classes, counts = drawn.unique(return_counts=True)
    assert (len(drawn), set(classes.tolist())) == (len(labels), set(labels))
    assert counts.max() - counts.min() <= 1


def test_every_member_of_a_cluster_can_be_drawn():
    labels = torch.tensor([2, 0, 2, 2, 5, 0])
    assert torch.cat([balanced_draw(labels) for _ in range(20)]).unique().tolist() == list(range(6))
