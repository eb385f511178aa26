"""Moving images from the host to a device."""

import numpy as np
import torch
from torch import Tensor


def fits_on(device: torch.device, size: int) -> bool:
    """Whether an accelerator can keep `size` bytes and still have room to train."""
    return device.type == "cuda" and size < 0.4 * torch.cuda.mem_get_info(device)[0]


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without waiting, so that the host prepares the next batches while the GPU works."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
