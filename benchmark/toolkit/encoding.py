"""Running an encoder over all the training images."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..progress import track

if TYPE_CHECKING:
    from ..contract.training_data import TrainingData


@torch.no_grad()
def encode_all(
    encode: Callable[[Tensor], Tensor],
    data: "TrainingData",
    size: int | None,
    *,
    batch_size: int = 256,
    limit: int | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """`encode` of the first `limit` images, or of all, gathered on the CPU."""
    count = min(len(data), limit or len(data))
    gathered = torch.empty(0)
    with track("Encoding", count) as advance:
        for start in range(0, count, batch_size):
            codes = encode(data.images(slice(start, min(start + batch_size, count)), size))
            if not start:
                gathered = torch.empty(count, *codes.shape[1:], dtype=dtype)
            gathered[start : start + len(codes)] = codes
            advance(len(codes))
    return gathered
