"""Heads fitted to each episode's support features, all episodes at once, and differentiable.

Each takes support [E, S, D], one-hot targets [E, S, ways] and query [E, Q, D], and gives scores
[E, Q, ways]. No query's scores depend on another query.
"""

import torch
from torch import Tensor


def one_hot(labels: Tensor, ways: int | None = None, dtype: torch.dtype = torch.float32) -> Tensor:
    classes = torch.arange(ways or int(labels.max()) + 1, device=labels.device)
    return (labels.unsqueeze(-1) == classes).to(dtype)


def centroid_scores(support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
    """Minus the squared distance to each class mean, less the part that is the same for all classes."""
    centre = support.mean(1, keepdim=True)
    means = (targets / targets.sum(1, keepdim=True)).mT @ (support - centre)
    return 2 * (query - centre) @ means.mT - means.square().sum(-1).unsqueeze(1)


def ridge_scores(support: Tensor, targets: Tensor, query: Tensor, penalty: float = 0.1) -> Tensor:
    """Ridge regression with an intercept, solved in its dual.

    `penalty` is relative to the mean squared norm of the centred support, so the features' scale is free.
    """
    centre, prior = support.mean(1, keepdim=True), targets.mean(1, keepdim=True)
    support, query = support - centre, query - centre
    gram = support @ support.mT
    ridge = penalty * gram.diagonal(dim1=1, dim2=2).mean(1, keepdim=True).clamp_min(1e-12)
    system = gram + torch.diag_embed(ridge.expand(-1, gram.shape[1]))
    # solve_ex, because solve checks for errors on the host and so waits for the GPU.
    return query @ support.mT @ torch.linalg.solve_ex(system, targets - prior)[0] + prior


def adapted_linear_scores(
    support: Tensor, targets: Tensor, query: Tensor, weight: Tensor, bias: Tensor, steps: int, rate: float
) -> Tensor:
    """A linear layer, [E, ways, D] and [E, 1, ways], after full-batch SGD on the cross-entropy."""
    for _ in range(steps):
        error = ((support @ weight.mT + bias).softmax(-1) - targets) * (rate / targets.shape[1])
        weight, bias = weight - error.mT @ support, bias - error.sum(1, keepdim=True)
    return query @ weight.mT + bias
