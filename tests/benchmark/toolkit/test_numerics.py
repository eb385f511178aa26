import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score

from fewdiv import toolkit
from fewdiv.contract.training_data import to_images


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_kmeans_finds_blobs_far_from_the_origin():
    truth = torch.arange(600) % 6
    points = 1e4 + 10 * torch.eye(6)[truth] + torch.randn(600, 6)
    assert adjusted_rand_score(truth, toolkit.kmeans(points, 6).labels) == 1


@pytest.mark.parametrize("count", [2000, 20_000])
def test_kmeans_is_as_tight_as_scikit_learns(count):
    points = torch.randn(count, 8)
    found = toolkit.kmeans(points, 20)
    assert found.inertia == pytest.approx(
        (points - found.centres[found.labels]).square().sum().item(), rel=1e-4
    )
    assert found.inertia < 1.02 * KMeans(20, n_init=1, random_state=0).fit(points).inertia_


@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 3))
def test_kmeans_gives_each_point_its_nearest_centre_even_with_repeats(count, clusters, values):
    points = torch.randint(values, (count, 2), generator=torch.Generator().manual_seed(count)).float()
    found = toolkit.kmeans(points, clusters)
    distances = (points[:, None] - found.centres).norm(dim=-1)
    torch.testing.assert_close(distances[range(count), found.labels], distances.amin(1), atol=2e-3, rtol=0)


def test_clusters_are_capped_at_one_for_forty_images():
    assert [toolkit.capped_clusters(200, images) for images in (50, 4000, 10**6)] == [2, 100, 200]


def test_pca_equals_scikit_learns():
    points = torch.randn(9000, 6) @ torch.randn(6, 6) + 5
    ours, theirs = toolkit.pca(points, 3), PCA(3).fit_transform(points.double())
    np.testing.assert_allclose(ours(points).abs(), np.abs(theirs), atol=1e-3)
    torch.testing.assert_close(ours(points, whiten=1).T.cov(), torch.eye(3), atol=1e-3, rtol=0)


def test_ridge_equals_scikit_learns():
    support, query = torch.randn(2, 9, 20).double(), torch.randn(2, 4, 20).double()
    targets = toolkit.one_hot(torch.arange(9).expand(2, 9) % 3, dtype=torch.float64)
    scores = toolkit.ridge_scores(support, targets, query, penalty=0.3)
    for x, y, asked, found in zip(support, targets, query, scores, strict=True):
        alpha = 0.3 * (x - x.mean(0)).square().sum(1).mean().item()
        np.testing.assert_allclose(found, Ridge(alpha).fit(x, y).predict(asked), atol=1e-9)


def test_centroid_scores_are_negative_squared_distances_up_to_a_constant():
    support, query = torch.randn(1, 6, 5), torch.randn(1, 4, 5)
    scores = toolkit.centroid_scores(support, toolkit.one_hot(torch.arange(6)[None] // 2), query)
    expected = -torch.cdist(query, support.view(1, 3, 2, 5).mean(2)).square()
    torch.testing.assert_close(scores.log_softmax(-1), expected.log_softmax(-1))


@pytest.mark.parametrize("size", [24, 84])
def test_resizing_is_pillows_antialiased_bilinear(size):
    pixels = torch.randint(256, (64, 64, 3), dtype=torch.uint8)
    expected = np.asarray(Image.fromarray(pixels.numpy()).resize((size, size), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(255 * to_images(pixels, size).permute(1, 2, 0), expected, atol=1.01)


def test_resnet_18_has_its_published_size():
    # 11,689,512 with ImageNet's 1,000-way head.
    assert sum(each.numel() for each in toolkit.ResNet().parameters()) == 11_689_512 - 513_000
