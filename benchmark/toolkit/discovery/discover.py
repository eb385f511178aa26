"""The whole of discovery: describe images and changed copies of them, take views, and search those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...errors import InputError
from ...progress import track
from .factors import Factors, probes
from .pool import Pool, find_pool
from .views import CHANGES, VIEWS, covariance, half_whitening, identity_like, steady_view

if TYPE_CHECKING:
    from ...contract.training_data import TrainingData

BATCH = 200
AXIS_IMAGES = 3000  # the first of the images give each block's principal axes
BLOCK_LENGTH = 128
GROUP_LENGTH = 24
CLEAREST = 10  # so many partitions give the clarity
# A readout is penalised by this much of the changes' mean noise, and of the features' mean variance.
NOISE_PENALTY = 0.1
RIDGE = 0.02

# From images [N, 3, H, W] to blocks of features, each [N, length].
Describe = Callable[[Tensor], Sequence[Tensor]]


@dataclass(frozen=True)
class Discovery:
    """What `discover` found. Call it on the blocks of some images to get their views and levels."""

    projections: list[tuple[Tensor, Tensor]]  # each block's mean and axes
    views: Tensor  # [features, views, length], scaled as `choose_scores` takes them
    factors: Factors
    chosen: list[int]  # the factors that are independent partitions, the clearest first
    clarity: float  # the mean R² of the clearest partitions; 0 if there are none

    def __call__(self, blocks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """[images, views, length], and the probabilities [images, factors, levels]."""
        features = _project(blocks, self.projections)
        return torch.tensordot(features, self.views, 1), self.factors(features)

    def state_dict(self) -> dict[str, Any]:
        """As plain values, which a stage can return."""
        return vars(self) | {"factors": vars(self.factors)}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "Discovery":
        factors = Factors(**state["factors"])
        return cls(state["projections"], state["views"], factors, state["chosen"], state["clarity"])


@torch.no_grad()
def discover(
    data: "TrainingData",
    describe: Describe,
    size: int | None = None,
    *,
    images: int = 6000,
    changed: int = 800,
    rounds: int = 7,
    labels: Tensor | None = None,
) -> Discovery:
    """Find the factors of the training images, on `data.device`. It draws from torch's global generator.

    Args:
        data: The training images.
        describe: From images [N, 3, size, size] to a list of blocks of features, each [N, length].
        size: The images' side; None keeps the stored one.
        images: How many of them are used. More data than this costs no more.
        changed: How many of those are also changed in each way. With 0 there is only the plain view.
        rounds: How many factors each search of a view looks for.
        labels: For a supervised bound: true levels [len(data), factors], which replace the search.

    Example:
        >>> def find(run, data):
        ...     return discover(data, lambda images: [images.flatten(1)], size=16).state_dict()
    """
    images = min(images, len(data))
    changed = min(changed, images)
    with track("Describing", images + changed * len(CHANGES)) as advance:

        def described(start: int, stop: int, change: Callable[[Tensor], Tensor] = torch.clone) -> Any:
            for first in range(start, stop, BATCH):
                batch = data.images(slice(first, min(first + BATCH, stop)), size)
                yield [block.float() for block in describe(change(batch))]
                advance(len(batch))

        sample = list(described(0, min(AXIS_IMAGES, images)))
        projections = [half_whitening(torch.cat(parts), BLOCK_LENGTH) for parts in zip(*sample, strict=True)]
        batches = chain(sample, described(AXIS_IMAGES, images))
        features = torch.cat([_project(blocks, projections) for blocks in batches])
        if not features.numel():
            raise InputError("There are no factors to find: every training image has the same features.")
        noises = {}
        for name, change in CHANGES.items() if changed else ():
            copies = torch.cat([_project(blocks, projections) for blocks in described(0, changed, change)])
            noises[name] = covariance(copies - features[:changed]) / 2
    return discover_in(features, noises, projections, rounds, labels)


def discover_in(
    features: Tensor,
    noises: dict[str, Tensor],
    projections: list[tuple[Tensor, Tensor]],
    rounds: int,
    labels: Tensor | None = None,
) -> Discovery:
    """The rest of `discover`, given the features and the covariance of what each change does to them."""
    signal = covariance(features)
    still = torch.zeros_like(signal)
    views = [
        steady_view(signal, sum((noises[name] for name in ignored), still))
        for ignored in VIEWS.values()
        if noises or not ignored
    ]
    penalty = NOISE_PENALTY * sum(noises.values(), still) / len(CHANGES)
    precision = torch.linalg.inv(signal + penalty + RIDGE * signal.diagonal().mean() * identity_like(signal))
    if labels is None:
        factors, chosen, fits = find_pool(features, precision, views, rounds)
    else:
        factors, chosen, fits = _true_pool(features, precision, labels[: len(features)].to(features.device))

    groups = []
    for axes, ratios in views:
        gains = F.normalize(ratios[:GROUP_LENGTH] ** 0.25, dim=0)
        groups.append(F.pad(axes[:, :GROUP_LENGTH] * gains, (0, GROUP_LENGTH - len(gains))))
    clarity = float(fits.topk(min(CLEAREST, len(fits))).values.mean().nan_to_num())
    return Discovery(projections, torch.stack(groups, 1), factors, chosen, clarity)


def _true_pool(features: Tensor, precision: Tensor, labels: Tensor) -> Pool:
    """One linear probe for each factor that has two levels among the labelled images."""
    readouts, fits = [], []
    for column in labels.T:
        known = column >= 0
        if len(column[known].unique()) > 1:
            ((readout, fit),) = probes(features[known], precision, [column[known]])
            readouts.append(readout)
            fits.append(fit)
    factors = Factors.of(readouts, features, features.new_ones(len(readouts)))
    return Pool(factors, list(range(len(readouts))), features.new_tensor(fits))


def _project(blocks: Sequence[Tensor], projections: list[tuple[Tensor, Tensor]]) -> Tensor:
    pairs = zip(blocks, projections, strict=True)
    return torch.cat([(block.float() - mean) @ axes for block, (mean, axes) in pairs], 1)
