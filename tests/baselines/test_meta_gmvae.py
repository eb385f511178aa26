import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from fewdiv import InputError
from fewdiv.baselines.meta_gmvae import SetEncoder, decoder, fit_classes, fit_prior, log_densities
from fewdiv.toolkit import one_hot


def test_the_posterior_is_equivariant_over_the_set_and_depends_on_it():
    encode, images, order = SetEncoder(16, 4), torch.rand(1, 7, 3, 16, 16), torch.randperm(7)
    for whole, shuffled in zip(encode(images), encode(images[:, order]), strict=True):
        torch.testing.assert_close(whole[:, order], shuffled)
    encode.eval()
    assert not torch.allclose(encode(images)[0][:, :2], encode(images[:, :2])[0], atol=1e-5)


@pytest.mark.parametrize("size", [16, 32, 64, 128])
def test_the_decoder_gives_back_the_size_encoded(size):
    means, _ = SetEncoder(size, 2)(torch.rand(1, 2, 3, size, size))
    assert decoder(size, 2)(means.flatten(0, 2)).shape == (2, 3, size, size)


def test_densities_are_scipys():
    points, means, variances = torch.randn(1, 5, 3), torch.randn(1, 2, 3), torch.rand(1, 2, 3) + 0.1
    for k in range(2):
        for given_variances, covariance in ((variances, np.diag(variances[0, k])), (None, np.eye(3))):
            expected = multivariate_normal(means[0, k], covariance).logpdf(points[0])
            np.testing.assert_allclose(log_densities(points, means, given_variances)[0, :, k], expected, 1e-5)


@given(st.integers(2, 5), st.integers(1, 6), st.floats(0.1, 10))
def test_em_never_lowers_the_likelihood(ways, length, spread):
    points = spread * torch.randn(3, 30, length, dtype=torch.float64)
    priors = (fit_prior(points, points[:, :ways], steps) for steps in range(6))
    likelihoods = torch.stack([(log_densities(points, m) + w).logsumexp(2).sum(1) for m, w in priors])
    assert (likelihoods.diff(dim=0) > -1e-9).all()


def test_em_finds_distant_components_and_their_weights():
    points = torch.randn(1, 40, 2) + 20 * (torch.arange(40) < 10)[:, None]
    means, log_weights = fit_prior(points, points[:, [0, -1]])
    torch.testing.assert_close(means[0], torch.stack([points[0, :10].mean(0), points[0, 10:].mean(0)]))
    assert log_weights.exp().flatten().tolist() == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize("queries", [0, 4])
def test_classes_are_the_moments_of_their_support_and_of_the_queries_near_it(queries):
    labels = torch.arange(6 + queries) % 2
    points = torch.randn(1, 6 + queries, 3) + 20 * labels[:, None]
    means, variances = fit_classes(points[:, :6], one_hot(labels[None, :6]), points[:, 6:])
    for k in range(2):
        torch.testing.assert_close(means[0, k], points[0, k::2].mean(0))
        torch.testing.assert_close(variances[0, k], points[0, k::2].var(0, correction=0))


def test_a_batch_too_small_for_its_episodes_is_refused(fit):
    with pytest.raises(InputError, match="Raise encoder_batch"):
        fit("meta-gmvae", encoder_batch=4, encoder_episodes=4)
