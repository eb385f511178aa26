"""A pool of possible factors, each a linear classifier of the features, and the head that weighs them.

The factors may overlap and contradict each other.

The coincidence head: examples that all share a level of a factor are unlikely to do so by chance.

This is Tenenbaum's size principle, averaged over every guess at what a task is about. A guess names up to
two factors, and says that each class keeps a level of both. With two classes it may say instead that only
one does, and that each example of the other keeps just one of that class's levels: a near miss.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .search import WITHIN_FLOOR
from .views import covariance, identity_like

NO_LEVEL = -1e4  # the bias of the levels that pad a factor
LINE_LEVELS = 7
LINE_NOISE = 0.4  # the deviation of a class along an ordered factor, whose own deviation is 1
# Two factors that share this much of the smaller one's information are never a task's two factors.
MAX_OVERLAP = 0.3

# Weights [features, levels] and a bias, which give the log likelihood of each level.
Readout = tuple[Tensor, Tensor]
ODDS = 2.0  # that a guess names a factor of the pool, in each of its two places, and not none
NEAR_MISS = 0.5  # the prior of each class's being the one that keeps both levels
_VALUES_AT_ONCE = {"cpu": 1 << 21, "cuda": 1 << 27}
_TINY = 1e-20


@dataclass(frozen=True)
class Factors:
    """Possible factors, padded to one number of levels. `coincidence_scores` weighs them in each episode."""

    weights: Tensor  # [features, factors, levels]
    bias: Tensor  # [factors, levels]
    shares: Tensor  # [factors, levels], of the training images
    prior: Tensor  # [factors], which sums to 1
    independence: Tensor  # [factors, factors], from 1 down to 0 for two that tell the same

    @classmethod
    def of(cls, readouts: Sequence[Readout], features: Tensor, prior: Tensor) -> "Factors":
        """Gather `readouts`, and measure their shares and overlaps on the training images' `features`."""
        levels = max((len(bias) for _, bias in readouts), default=1)
        weights = features.new_zeros(features.shape[1], len(readouts), levels)
        biases = features.new_full((len(readouts), levels), NO_LEVEL)
        for index, (weight, bias) in enumerate(readouts):
            weights[:, index, : len(bias)] = weight
            biases[index, : len(bias)] = bias
        logits = torch.tensordot(features, weights, 1) + biases
        return cls(weights, biases, *pool_statistics(logits.softmax(-1), prior))

    def __call__(self, features: Tensor) -> Tensor:
        """The probability of each level, [images, factors, levels]."""
        return (torch.tensordot(features, self.weights, 1) + self.bias).softmax(-1)


def pool_statistics(probabilities: Tensor, prior: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Measure the `shares`, `prior` and `independence` of factors, from [images, factors, levels]."""
    information = mutual_information(probabilities.argmax(-1).unbind(1)).to(probabilities)
    entropy = information.diagonal().clamp_min(1e-6)
    overlap = information / torch.minimum(entropy, entropy[:, None])
    # A factor that was found many times over must not count many times.
    prior = prior * similarity(information).square().sum(1).clamp_min(1).rsqrt()
    independence = (1 - overlap / MAX_OVERLAP).clamp_min(0).fill_diagonal_(0)
    return probabilities.mean(0), prior / prior.sum(), independence


def mutual_information(labels: Sequence[Tensor]) -> Tensor:
    """In nats, between each two partitions. The diagonal has their entropies."""
    if not labels:
        return torch.zeros(0, 0)
    members = [F.one_hot(row).float() for row in labels]
    owners = torch.block_diag(*(each.new_ones(each.shape[1], 1) for each in members))
    joint = covariance(torch.cat(members, 1))
    shares = joint.diagonal().clamp_min(1e-9)
    return owners.T @ torch.xlogy(joint, joint / shares / shares[:, None]) @ owners


def similarity(information: Tensor) -> Tensor:
    """Normalised mutual information, from that in nats."""
    entropy = information.diagonal()
    return 2 * information / (entropy + entropy[:, None]).clamp_min(1e-6)


def probes(features: Tensor, precision: Tensor, partitions: Sequence[Tensor]) -> list[tuple[Readout, float]]:
    """For each partition, a discriminant of the ridge regression on its indicators, and their mean R².

    `precision` is the inverse of the features' penalised covariance.
    """
    if not partitions:
        return []
    members = [F.one_hot(labels.unique(return_inverse=True)[1]).to(features) for labels in partitions]
    sizes = [each.shape[1] for each in members]
    targets = torch.cat(members, 1)
    targets = targets - targets.mean(0)
    regression = precision @ (features.T @ targets) / len(features)
    # Each image's outputs as if it had been left out, so that a small set does not look clearer than it is.
    leverages = (features @ precision * features).sum(1, keepdim=True).div(len(features)).clamp_max(0.99)
    outputs = (features @ regression - leverages * targets) / (1 - leverages)
    parts = zip(regression.split(sizes, 1), outputs.split(sizes, 1), members, strict=True)
    return [_discriminant(*each) for each in parts]


def _discriminant(regression: Tensor, outputs: Tensor, members: Tensor) -> tuple[Readout, float]:
    shares = members.mean(0)
    means = members.T @ outputs / members.sum(0)[:, None]
    between = means.T @ (means * shares[:, None])
    total = covariance(outputs) + 1e-5 * identity_like(between)
    weights = torch.linalg.solve((1 + WITHIN_FLOOR) * total - between, means.T)
    fit = torch.linalg.solve(total, between).diagonal().sum() / max(1, len(shares) - 1)
    return (regression @ weights, -(means * weights.T).sum(1) / 2), float(fit)


def line(features: Tensor, axis: Tensor) -> Readout:
    """An ordered factor, such as a size or a count: overlapping Gaussians at the quantiles of one axis."""
    axis = axis / (features @ axis).std()
    places = (torch.arange(LINE_LEVELS).to(features) + 0.5) / LINE_LEVELS
    centres = torch.quantile(features @ axis, places)
    return axis[:, None] * centres / LINE_NOISE**2, -centres.square() / (2 * LINE_NOISE**2)


def coincidence_scores(
    support: Tensor, targets: Tensor, query: Tensor, factors: Any, slip: float = 0.03
) -> Tensor:
    """Scores [E, Q, ways]: the log of how much likelier a query is in each class than among all images.

    Args:
        support, query: the probabilities of the levels, [E, S, factors, levels] and [E, Q, factors, levels].
        targets: one-hot, [E, S, ways].
        factors: has the `shares`, `prior` and `independence` of `pool_statistics`, as `Factors` does.
        slip: the chance that an image's level was misread.
    """
    # A last factor, with one level that every image has, stands for none.
    odds = F.pad(ODDS * factors.prior, (0, 1), value=1)
    prior = F.pad(factors.independence, (0, 1, 0, 1), value=1) * odds * odds[:, None]
    at_once = max(1, _VALUES_AT_ONCE[support.device.type] // (support.shape[1] * prior.numel()))
    scores = []
    for episodes in zip(support.split(at_once), targets.split(at_once), query.split(at_once), strict=True):
        evidence, ratios = _kept_levels(*episodes, factors.shares, slip)
        scores.append(_average(F.pad(evidence, (0, 1)), F.pad(ratios, (0, 1), value=1), episodes[1], prior))
    return torch.cat(scores)


def _kept_levels(
    support: Tensor, targets: Tensor, query: Tensor, shares: Tensor, slip: float
) -> tuple[Tensor, Tensor]:
    """If a class keeps a level: log evidence [E, ways, factors], and ratios [E, ways, S + Q, factors]."""
    likelihoods = (1 - slip) * torch.cat([support, query], 1) / shares.clamp_min(1e-3) + slip
    of_support = likelihoods[:, : support.shape[1]].log()
    joint = shares.clamp_min(_TINY).log() + torch.einsum("esc,esfl->ecfl", targets, of_support)
    return joint.logsumexp(-1), torch.einsum("ecfl,eifl->ecif", joint.softmax(-1), likelihoods)


def _average(evidence: Tensor, ratios: Tensor, targets: Tensor, prior: Tensor) -> Tensor:
    """Weigh every guess by its posterior, and average the queries' likelihood ratios."""
    _, images, ways = targets.shape
    of_support, of_query = ratios[:, :, :images], ratios[:, :, images:]
    guesses = _pairs(evidence.sum(1, keepdim=True))  # [E, 1, factors, factors]
    if ways == 2:
        # Each example, as a near miss of the class that it is not in.
        as_miss = torch.einsum("esc,ecsf->esf", 1 - targets, of_support)
        misses = torch.einsum("esc,esfg->ecfg", 1 - targets, _pairs(as_miss / 2).log())
        guesses = torch.cat([guesses, _pairs(evidence) + misses + math.log(NEAR_MISS)], 1)
    posterior = (guesses + prior.log()).flatten(1).softmax(1).view_as(guesses)

    keeps_both = posterior[:, :1]
    as_near_miss = torch.zeros_like(of_query[..., 0])
    if ways == 2:
        keeps_both = keeps_both + posterior[:, 1:]
        as_near_miss = (of_query * posterior[:, 1:].sum(2, keepdim=True)).sum(-1).flip(1)
    return ((of_query @ keeps_both * of_query).sum(-1) + as_near_miss).log().mT


def _pairs(values: Tensor) -> Tensor:
    """The sum of each two values, [..., factors, factors]."""
    return values[..., None] + values[..., None, :]
