"""The support chooses among the groups, and ridge regression does the rest."""

from torch import Tensor

from fewdiv.toolkit import ridge_scores

# Keeps the ratio finite for a group that does not vary within the classes.
SCATTER_FLOOR = 0.01


def group_weights(support: Tensor, targets: Tensor, prior: Tensor, sharpness: float) -> Tensor:
    """[E, groups], from features [E, S, groups, length] and one-hot targets [E, S, ways].

    For Gaussian features, the likelihood of "the classes differ here" over "they do not" is a power of the
    total scatter over the scatter within classes. The power grows with the evidence, and is 0 at one shot.
    """
    flat = support.flatten(2)
    means = (targets / targets.sum(1, keepdim=True)).mT @ flat
    total, within = (
        (flat - centres).view_as(support).square().sum((1, 3)) + SCATTER_FLOOR
        for centres in (flat.mean(1, keepdim=True), targets @ means)
    )
    spare_images = targets.shape[1] - targets.shape[2]
    return (prior.log() + sharpness * spare_images * (total / within).log()).softmax(1)


def weighted_scores(
    support: Tensor, targets: Tensor, query: Tensor, weights: Tensor, penalty: float
) -> Tensor:
    scales = weights.sqrt()[:, None, :, None]
    return ridge_scores((support * scales).flatten(2), targets, (query * scales).flatten(2), penalty)
