"""Discovery on planted factors, and its parts against closed forms and plain references."""

import itertools
import math

import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.metrics import adjusted_mutual_info_score, mutual_info_score
from torch.nn import functional as F

import fewdiv
from fewdiv.toolkit import Factors, coincidence_scores, discover, one_hot
from fewdiv.toolkit.discovery import views
from fewdiv.toolkit.discovery.discover import discover_in, independent_set
from fewdiv.toolkit.discovery.factors import NEAR_MISS, ODDS, mutual_information, probes


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def found_in(features, rounds=3):
    features = features - features.mean(0)
    found = discover_in(features, {}, [], rounds)
    return found, found.factors(features)


def test_planted_factors_are_found_whole():
    planted = [torch.randint(levels, (600,)) for levels in (2, 3, 5)]
    effects = [gain * torch.randn(5, 24)[labels] for gain, labels in zip((3, 2, 1), planted, strict=True)]
    found, levels = found_in(sum(effects) + 0.2 * torch.randn(600, 24))
    partitions = levels[:, found.chosen].argmax(-1).T
    assert len(partitions) == 3 and found.clarity > 0.85
    for labels in planted:
        assert max(adjusted_mutual_info_score(labels, each) for each in partitions) > 0.99


def test_an_ordered_factor_is_found_as_a_line():
    size = torch.rand(600)
    _, levels = found_in(5 * size[:, None] * torch.randn(12) + torch.randn(600, 12))
    ranks = levels[..., :7] @ torch.arange(7.0)
    assert max(abs(np.corrcoef(size, each)[0, 1]) for each in ranks.T) > 0.95


@pytest.mark.parametrize("images", [150, 600])
def test_noise_is_not_clear(images):
    found, _ = found_in(torch.randn(images, 100), rounds=1)
    assert found.clarity < 0.7


def test_a_view_has_scipys_generalised_eigenvalues():
    signal, noise = (views.covariance(torch.randn(50, 6, dtype=torch.float64)) for _ in range(2))
    axes, ratios = views.steady_view(signal, noise)
    floored = noise + views.NOISE_FLOOR * signal.trace() / 6 * torch.eye(6)
    np.testing.assert_allclose(ratios, scipy.linalg.eigh(signal, floored)[0][::-1], rtol=1e-6)
    np.testing.assert_allclose(axes.T @ signal @ axes, np.eye(6), atol=1e-6)


def test_a_probes_fit_is_that_of_leaving_each_image_out():
    labels = torch.arange(30) % 2
    features = torch.randn(30, 5, dtype=torch.float64) + labels[:, None]
    features -= features.mean(0)
    ((_, fit),) = probes(features, torch.linalg.inv(views.covariance(features)), [labels])
    targets = labels.double() - 0.5
    outputs = torch.zeros(30, dtype=torch.float64)
    for index in range(30):
        others = torch.arange(30) != index
        outputs[index] = features[index] @ torch.linalg.pinv(features[others]) @ targets[others]
    between = sum(outputs[labels == level].mean() ** 2 for level in (0, 1)) / 2
    assert fit == pytest.approx(float(between / outputs.square().mean()), abs=1e-3)


def test_mutual_information_is_scikit_learns():
    partitions = [torch.randint(levels, (40,)) for levels in (2, 3, 7)]
    expected = [[mutual_info_score(first, second) for second in partitions] for first in partitions]
    np.testing.assert_allclose(mutual_information(partitions), expected, atol=1e-5)


def test_whole_factors_are_chosen_over_their_crossing_and_their_fragments():
    colour, shape = torch.cartesian_prod(torch.arange(3), torch.arange(3)).T
    partitions = [3 * colour + shape, (colour == 0).long(), colour, shape]
    levels = torch.tensor([9, 2, 3, 3])
    assert sorted(independent_set(mutual_information(partitions), torch.ones(4), levels)) == [2, 3]


def plain_coincidence(support, labels, query, factors, ways, slip):
    """Every guess and every level in turn. None is the place that names no factor."""
    shares = {None: torch.ones(1), **dict(enumerate(factors.shares))}
    odds = {None: 1, **dict(enumerate(ODDS * factors.prior))}

    def ratio(image, factor):
        return torch.ones(1) if factor is None else (1 - slip) * image[factor] / shares[factor] + slip

    def kept(images, factor):
        return shares[factor] @ math.prod(ratio(image, factor) for image in images)

    def missed(image, target, pair):
        return sum(kept([*target, image], factor) / kept(target, factor) for factor in pair) / 2

    def evidence(classes, extra=None):
        """Of the support, and of a query that joins the class `extra`."""
        joined = [[*images, query] if label == extra else images for label, images in enumerate(classes)]
        total = 0
        for pair in itertools.product(shares, repeat=2):
            prior = odds[pair[0]] * odds[pair[1]] * (1 if None in pair else factors.independence[pair])
            both = [kept(images, pair[0]) * kept(images, pair[1]) for images in joined]
            total += prior * math.prod(both)
            for target in (0, 1) if ways == 2 else ():
                misses = math.prod(missed(image, classes[target], pair) for image in joined[1 - target])
                total += prior * NEAR_MISS * both[target] * misses
        return total

    classes = [list(support[labels == label]) for label in range(ways)]
    return [math.log(evidence(classes, label) / evidence(classes)) for label in range(ways)]


@pytest.mark.parametrize("labels", [[0, 1, 1, 0, 1], [0, 1, 2, 0, 2]])
def test_the_coincidence_head_is_the_plain_sum_over_guesses(labels):
    labels, ways = torch.tensor(labels), max(labels) + 1
    readouts = [(torch.randn(4, levels), torch.zeros(levels)) for levels in (3, 3, 3)]
    factors = Factors.of(readouts, torch.randn(200, 4), torch.rand(3))
    support, query = factors(torch.randn(5, 4)), factors(torch.randn(1, 4))
    scores = coincidence_scores(support[None], one_hot(labels[None]), query[None], factors, slip=0.1)
    expected = plain_coincidence(support, labels, query[0], factors, ways, slip=0.1)
    np.testing.assert_allclose(scores[0, 0], expected, atol=1e-4)


def test_the_coincidence_head_tells_a_combination_from_its_near_misses_at_many_shots():
    grid = torch.cartesian_prod(torch.arange(4), torch.arange(4))
    features = F.one_hot(grid).flatten(1).float()
    readouts = [(weights, torch.zeros(4)) for weights in (20 * torch.eye(8)).chunk(2, 1)]
    factors = Factors.of(readouts, features, torch.ones(2))
    target, first_miss, second_miss = 0, 1, 4
    support = factors(features[[target, target, first_miss, second_miss] * 50])
    query = factors(features[[target, first_miss, second_miss]])
    scores = coincidence_scores(
        support[None], one_hot(torch.tensor([[0, 0, 1, 1] * 50])), query[None], factors
    )
    assert scores.isfinite().all() and scores[0].argmax(-1).tolist() == [0, 1, 1]


@pytest.mark.parametrize("change", views.CHANGES.values(), ids=views.CHANGES)
def test_a_change_gives_other_valid_images(change):
    images = torch.rand(3, 3, 16, 16)
    changed = change(images)
    assert changed.shape == images.shape and changed.min() >= 0 and changed.max() <= 1 + 1e-6
    assert not torch.allclose(changed, images)


def test_turning_the_hue_keeps_brightness_and_saturation():
    images = 0.4 + 0.2 * torch.rand(3, 3, 4, 4)
    for measure in (torch.mean, torch.var):
        torch.testing.assert_close(measure(views.hue(images), 1), measure(images, 1))


def test_images_that_are_all_alike_are_refused():
    data = fewdiv.TrainingData(np.zeros((20, 4, 4, 3), np.uint8))
    with pytest.raises(fewdiv.InputError, match="same features"):
        discover(data, lambda images: [images.flatten(1)])
