"""From stored pixels to the tensors that methods see."""

import torch
from torch import Tensor
from torch.nn import functional as F


def to_images(pixels: Tensor, size: int | None = None) -> Tensor:
    """uint8 [..., H, W, 3] to floats in [0, 1], [..., 3, size, size]."""
    images = pixels.movedim(-1, -3).to(torch.float32, memory_format=torch.contiguous_format)
    return resize(images.div_(255), size)


def resize(images: Tensor, size: int | None) -> Tensor:
    """Bilinear with antialiasing, for [..., C, H, W] in [0, 1]."""
    if size is None or images.shape[-2:] == (size, size):
        return images
    flat = F.interpolate(images.reshape(-1, *images.shape[-3:]), size, mode="bilinear", antialias=True)
    return flat.clamp(0, 1).reshape(*images.shape[:-2], size, size)
