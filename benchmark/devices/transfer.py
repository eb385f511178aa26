"""Moving images from the host to a device."""

import numpy as np
import torch
from torch import Tensor

# The most that a step of any `paper` preset may take, which `fewdiv bench --only gpu` checks. The rest of a
# 16 GB card is for the CUDA context, cuDNN's workspaces and the allocator's gaps.
STEP_BYTES = 12 * 2**30
ROOM_FOR_TRAINING = STEP_BYTES + 2 * 2**30


def free_gpu_bytes(device: torch.device) -> int:
    """The memory that a GPU has free, and 0 for any other device."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def keeps_images(device: torch.device, size: int) -> bool:
    """Whether a GPU should hold `size` bytes of images: if they are few, or leave room for any step."""
    free = free_gpu_bytes(device)
    if size < 0.02 * free:
        return True
    return size < min(0.4 * free, free - ROOM_FOR_TRAINING)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array without waiting, so that the host prepares the next batches while the GPU works.

    Args:
        array: On the CPU, the result shares its memory.
        device: Usually `run.device`.

    Example:
        >>> to_device(np.arange(3), torch.device("cpu"))
        tensor([0, 1, 2])
    """
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
