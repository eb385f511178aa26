"""How many concepts to give an encoder when the protocol names no number."""

import torch
from torch import Tensor

from fewdiv import TrainingData

FEWEST_CONCEPTS = 4
MOST_CONCEPTS = 12
SAMPLED_IMAGES = 2000
SAMPLED_IMAGE_SIZE = 32


def intrinsic_dimension(points: Tensor) -> float:
    """The two-nearest-neighbour estimate (Facco et al., 2017), by maximum likelihood."""
    points = points.double().unique(dim=0)
    if len(points) < 3:
        return 0.0
    distances = torch.cdist(points, points).fill_diagonal_(torch.inf)
    nearest, second_nearest = distances.topk(2, largest=False).values.unbind(1)
    ratios = (second_nearest / nearest.clamp_min(1e-12)).clamp_min(1)
    return float(1 / ratios.log().mean())


def count_concepts(data: TrainingData) -> int:
    if data.concepts:
        return data.concepts
    images = data.images(slice(SAMPLED_IMAGES), SAMPLED_IMAGE_SIZE)
    estimate = intrinsic_dimension(images.flatten(1).cpu())
    return round(min(max(estimate, FEWEST_CONCEPTS), MOST_CONCEPTS))
