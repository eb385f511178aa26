"""Slots come in any order. Alignment gives each position the same region in every image."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from fewdiv import TrainingData
from fewdiv.toolkit import encode_all, kmeans

ALIGNMENT_IMAGES = 512


def _normalised(masks: Tensor) -> Tensor:
    flat = masks.flatten(2).float()
    return flat / flat.sum(-1, keepdim=True).clamp_min(1e-12)


def typical_masks(masks: Tensor) -> Tensor:
    """The k-means centres, as many as slots, of masks [B, slots, H, W] scaled to sum 1."""
    slots = masks.shape[1]
    return kmeans(_normalised(masks).flatten(0, 1), slots).centres


def slot_order(masks: Tensor, centres: Tensor) -> Tensor:
    """Give each centre a slot, [B, slots], by the one-to-one assignment of least squared distance."""
    # Every assignment has the same sum of squared norms, so the products alone decide.
    products = centres @ _normalised(masks).mT
    orders = []
    for image_products in products.cpu().numpy():
        _, slots = linear_sum_assignment(image_products, maximize=True)
        orders.append(slots)
    return torch.from_numpy(np.stack(orders)).to(masks.device)


def slots_and_order(
    model: Callable[[Tensor], tuple[Tensor, Tensor]],
    data: TrainingData,
    size: int | None,
    batch_size: int,
    dtype: torch.dtype = torch.float32,
) -> tuple[Tensor, Tensor]:
    """Give every image's slots as they come, and the order that aligns them. Masks are too large to keep."""
    orders = []

    def masks_of(images: Tensor) -> Tensor:
        _, masks = model(images)
        return masks

    def slots_of(images: Tensor) -> Tensor:
        slots, masks = model(images)
        orders.append(slot_order(masks, centres).cpu())
        return slots

    first_masks = encode_all(masks_of, data, size, batch_size=batch_size, limit=ALIGNMENT_IMAGES)
    centres = typical_masks(first_masks.to(data.device))
    slots = encode_all(slots_of, data, size, batch_size=batch_size, dtype=dtype)
    return slots, torch.cat(orders)


def reorder(values: Tensor, order: Tensor | None) -> Tensor:
    """Put each image's slots in `values` [B, slots, ...] into `order`. Codes that are no slots have none."""
    if order is None:
        return values
    images = torch.arange(len(values), device=values.device)
    return values[images[:, None], order]
