"""The number format that a device computes in."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch

Precision = Literal["float32", "bfloat16"]


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulating it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def available_precision(asked: Precision, device: torch.device) -> Precision:
    """`asked`, or float32 on a device without bfloat16."""
    return asked if has_bfloat16(device) else "float32"


def encoder_precision(device: torch.device) -> Precision:
    """The format that `mixed_precision` multiplies in on `device`.

    Example:
        >>> encoder_precision(torch.device("cpu"))
        'float32'
    """
    if device.type != "cuda":
        return "float32"
    return available_precision("bfloat16", device)


def mixed_precision(device: torch.device) -> AbstractContextManager:
    """A context in which networks run in bfloat16, on GPUs that have it. The CPU stays in float32.

    Args:
        device: Where the network is, usually `run.device`.

    Example:
        >>> with mixed_precision(torch.device("cpu")):
        ...     torch.nn.Linear(4, 2)(torch.ones(4)).dtype
        torch.float32
    """
    if encoder_precision(device) == "float32":
        return nullcontext()
    return torch.autocast("cuda", torch.bfloat16)
