"""How many concepts to give an encoder when the protocol names no number."""

import torch
from torch import Tensor

from fewdiv import TrainingData

FEWEST, MOST = 4, 12
SAMPLE, SAMPLE_SIZE = 2000, 32


def intrinsic_dimension(points: Tensor) -> float:
    """The two-nearest-neighbour estimate (Facco et al., 2017), by maximum likelihood."""
    points = points.double().unique(dim=0)
    if len(points) < 3:
        return 0.0
    nearest = torch.cdist(points, points).fill_diagonal_(torch.inf).topk(2, largest=False).values
    return float(1 / (nearest[:, 1] / nearest[:, 0].clamp_min(1e-12)).clamp_min(1).log().mean())


def count_concepts(data: TrainingData) -> int:
    if data.concepts:
        return data.concepts
    estimate = intrinsic_dimension(data.images(slice(SAMPLE), SAMPLE_SIZE).flatten(1).cpu())
    return round(min(max(estimate, FEWEST), MOST))
