"""Searching one view for factors: grow the clearest partition, remove what it explains, and go on.

A partition of whitened points grows class by class, while a linear map still predicts it.
In whitened coordinates the variance between classes is the summed R² of their indicators. Splitting a level
of one factor by another factor adds little to it, since no linear map is that factor in one class and zero
in the rest. Real features do hold such crossings, but faintly, so directions are tilted towards steady ones.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .views import covariance, identity_like

MAX_LEVELS = 12
MIN_SHARE = 0.025  # of the images, in each class
MIN_GAIN = 0.55  # the R² that a new class must add; halving a Gaussian gives 2/π
WITHIN_FLOOR = 0.05  # added to the variance within classes
POWER_STEPS = 10
# Seeds are independent components of so many of the steadiest coordinates.
SEED_LENGTHS = (5, 14)
ICA_STEPS = 10
CUT_STEPS = 6
SEED_SHARE = 0.05  # keeps a cut from following a few outliers
SIZE_BONUS = 0.03  # times the log of the number of classes: a whole factor beats a part that is as clear
PEAK_MARGIN = 0.025


def _members(labels: Tensor, levels: int) -> Tensor:
    """Indicators [levels, points]."""
    return (labels == torch.arange(levels, device=labels.device)[:, None]).float()


def _means(points: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    counts = members.sum(-1)
    return members.to(points) @ points / counts.clamp_min(1)[..., None], counts.to(points) / len(points)


def level_means(points: Tensor, labels: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """The classes' means [levels, length], and their shares of the points."""
    return _means(points, _members(labels, levels))


def _tilted_axes(means: Tensor, tilt: Tensor) -> Tensor:
    """An orthonormal basis of the class means, each leant towards the coordinates with a large `tilt`."""
    return torch.linalg.qr((means[..., :-1, :] * tilt).mT).Q


def steady_fit(means: Tensor, shares: Tensor, ratios: Tensor) -> Tensor:
    """The mean R² of classes along their tilted axes: near 1 for a whole factor, and less for a crossing."""
    between = (shares * (means @ _tilted_axes(means, ratios)).square().sum(-1)).sum(-1)
    return between / (shares.shape[-1] - 1) * (shares.amin(-1) >= MIN_SHARE)


def _settle(points: Tensor, tilt: Tensor, labels: Tensor, levels: int, steps: int) -> Tensor:
    """Discriminative clustering: fit a linear discriminant to the labels, and relabel by it."""
    for _ in range(steps):
        means, shares = level_means(points, labels, levels)
        axes = _tilted_axes(means, tilt)
        centres = means @ axes
        between = centres.T @ (centres * shares[:, None])
        weights = torch.linalg.solve((1 + WITHIN_FLOOR) * identity_like(between) - between, centres.T)
        bias = -(centres * weights.T).sum(1) / 2
        labels = torch.addmm(bias, points, axes @ weights).max(1).indices
    return labels


def _halves(points: Tensor, labels: Tensor, levels: int) -> Tensor:
    """Indicators [levels, points] of one half of each class: two-means, started along its principal axis."""
    members = _members(labels, levels).to(points)
    points = points - members.T @ _means(points, members)[0]
    axes = points.new_ones(levels, points.shape[1])
    for _ in range(POWER_STEPS):
        axes = F.normalize((members * (axes @ points.T)) @ points)
    halves = members * (axes @ points.T > 0)
    for _ in range(3):
        first, second = _means(points, torch.stack([members - halves, halves]))[0]
        middle = (second.square() - first.square()).sum(1, keepdim=True) / 2
        halves = members * ((second - first) @ points.T > middle)
    return halves


def _best_split(points: Tensor, ratios: Tensor, labels: Tensor, levels: int) -> Tensor:
    """The labels with one more class. If no class can be halved, one is too small."""
    halves = _halves(points * ratios**0.25, labels, levels)
    whole_means, whole_shares = level_means(points, labels, levels)
    half_means, half_shares = _means(points, halves)
    # Row i has the classes after class i has lost its half, and then that half.
    half_sums = half_means * half_shares[:, None]
    rest_sums = whole_means * whole_shares[:, None] - identity_like(halves)[..., None] * half_sums
    sums = torch.cat([rest_sums, half_sums[:, None]], 1)
    shares = torch.cat([whole_shares - half_shares.diag(), half_shares[:, None]], 1)
    fits = steady_fit(sums / shares.clamp_min(1e-6)[..., None], shares, ratios)
    return torch.where(halves[fits.argmax()] > 0, levels, labels)


def grow(points: Tensor, ratios: Tensor, seed: Tensor) -> list[Tensor]:
    """Partitions of 2, 3, 4 and more classes from a two-way `seed`; none if the seed is not clear."""
    stages: list[Tensor] = []
    explained = 0.0
    labels = _settle(points, ratios.sqrt(), seed, levels=2, steps=6)
    for levels in range(2, MAX_LEVELS + 1):
        if stages:
            split = _best_split(points, ratios, labels, levels - 1)
            labels = _settle(points, ratios**0.25, split, levels, steps=3)
        means, shares = level_means(points, labels, levels)
        between = float(shares @ means.square().sum(1))
        if shares.min() < MIN_SHARE or between - explained < MIN_GAIN:
            break
        stages.append(labels)
        explained = between
    return stages


def merge(points: Tensor, ratios: Tensor, labels: Tensor, levels: int) -> list[Tensor]:
    """Partitions of 2 to `levels` classes, by Ward's merges of `labels`. They undo the faintest splits."""
    scaled = points * ratios.sqrt()
    stages = [labels]
    for count in range(levels, 2, -1):
        means, shares = level_means(scaled, labels, count)
        first, second = torch.triu_indices(count, count, 1, device=labels.device)
        costs = (means[first] - means[second]).square().sum(1) / (1 / shares[first] + 1 / shares[second])
        kept, gone = first[costs.argmin()], second[costs.argmin()]
        labels = torch.where(labels == gone, kept, labels - (labels > gone).long())
        stages.append(labels)
    return stages[::-1]


class Candidate(NamedTuple):
    labels: Tensor
    levels: int
    fit: float  # its `steady_fit`

    @property
    def merit(self) -> float:
        return self.fit + SIZE_BONUS * math.log(self.levels)


def _inverse_root(matrix: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(matrix)
    return axes * variances.clamp_min(1e-6).rsqrt() @ axes.T


def _independent_axes(points: Tensor, skewed: bool) -> Tensor:
    """FastICA (Hyvärinen, 1999) of whitened points. Skewness finds one level of many, and tanh two halves."""
    axes = identity_like(points.T)
    for _ in range(ICA_STEPS):
        values = points @ axes
        if skewed:
            # The old axes hold still those that have no skew.
            axes = points.T @ values.square() / len(points) + 0.3 * axes
        else:
            squashed = values.tanh()
            axes = points.T @ squashed / len(points) - axes * (1 - squashed.square()).mean(0)
        axes = axes @ _inverse_root(axes.T @ axes)
    return axes


def _best_cuts(values: Tensor) -> Tensor:
    """Each centred column cut in two by two-means."""
    centres = values.new_zeros(values.shape[1])
    for _ in range(CUT_STEPS):
        above = (values > centres).to(values)
        shares = above.mean(0).clamp(SEED_SHARE, 1 - SEED_SHARE)
        centres = (values * above).mean(0) * (1 / shares - 1 / (1 - shares)) / 2
    return values > centres


def _seed(points: Tensor, ratios: Tensor) -> Tensor:
    """The two-way split that steady directions predict best."""
    steadiest = [points[:, :length] for length in SEED_LENGTHS]
    components = [some @ _independent_axes(some, skewed) for some in steadiest for skewed in (False, True)]
    sides = _best_cuts(torch.cat(components, 1)).to(points)
    correlations = F.normalize(sides - sides.mean(0), dim=0).T @ points
    fits = (correlations * F.normalize(correlations * ratios)).sum(1)
    return sides[:, fits.argmax()].long()


def _family(points: Tensor, ratios: Tensor) -> list[Candidate]:
    """The best partition with each number of classes, from 2 up, that grows from the best seed."""
    grown = grow(points, ratios, _seed(points, ratios))
    if not grown:
        return []
    merged = merge(points, ratios, grown[-1], len(grown) + 1)
    family = []
    for levels, rivals in enumerate(zip(grown, merged, strict=True), 2):
        fits = [float(steady_fit(*level_means(points, labels, levels), ratios)) for labels in rivals]
        family.append(Candidate(rivals[fits.index(max(fits))], levels, max(fits)))
    return family


def _peaks(family: list[Candidate]) -> list[Candidate]:
    """Those that one more class would make less clear."""
    merits = [-math.inf, *(each.merit for each in family), -math.inf]
    return [
        each
        for each, before, after in zip(family, merits, merits[2:], strict=False)
        if each is family[-1] or each.merit > max(before - PEAK_MARGIN, after + PEAK_MARGIN)
    ]


def search(
    points: Tensor, ratios: Tensor, rounds: int, thorough: bool
) -> Iterator[tuple[Tensor, list[Candidate]]]:
    """For each round, the steadiest axis that is left, and the partitions that were found.

    A round removes what its clearest partition explains. If `thorough`, it removes what its finest one
    does, crossings and all, and so the search reaches fainter factors.
    """
    points = points - points.mean(0)
    axes = _inverse_root(covariance(points))
    points = points @ axes
    for _ in range(rounds):
        if not len(ratios):
            return
        family = _family(points, ratios)
        yield axes[:, 0], _peaks(family)

        if family:
            removed = family[-1] if thorough else max(family, key=lambda each: each.merit)
            explained = level_means(points, removed.labels, removed.levels)[0][:-1].T
        else:
            explained = identity_like(ratios)[:, :1]
        rest = torch.linalg.qr(explained, mode="complete").Q[:, explained.shape[1] :]
        noise, turn = torch.linalg.eigh(rest.T @ (rest / ratios[:, None]))
        points, axes, ratios = points @ (rest @ turn), axes @ rest @ turn, 1 / noise
