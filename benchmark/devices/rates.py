"""How fast a device does `Work`: measured on this machine, or estimated from a card's data sheet."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..errors import unknown
from .choice import describe_device, prepare
from .precision import Precision, encoder_precision
from .transfer import free_gpu_bytes
from .work import CountWork, Work

# NVIDIA's peaks without sparsity: TFLOP/s in float32 (TF32 where the card has it) and in bfloat16, and GB/s.
# Then the GiB that a process finds free.
CARDS = {
    "t4": (8.1, None, 320, 14),
    "v100": (15.7, None, 900, 15),
    "rtx3090": (35.6, 71, 936, 23),
    "rtx4090": (82.6, 165, 1008, 23),
    "a100": (156, 312, 1555, 39),
    "h100": (495, 989, 3350, 78),
}
# Fitted to the `paper` presets' steps on an H100: the shares of those peaks that training reaches, the time
# of a call from Python, and how many times as fast a CUDA graph makes its calls.
SHARE_OF_OPERATIONS = 0.4
SHARE_OF_BANDWIDTH = 0.35
CALL_SECONDS = 27e-6
GRAPH_GAIN = 3

MEASURED_SECONDS = 0.25  # for each rate


@dataclass(frozen=True)
class Rates:
    """A device's speed at each part of `Work`."""

    device_kind: str  # "cpu" or "cuda"
    name: str
    is_measured: bool
    precision: Precision  # that encoders train in
    per_second: Work
    gpu_bytes: int  # that are free

    def seconds(self, work: Work, graphed: bool = False) -> float:
        *computing, calling = (amount / rate for amount, rate in zip(work, self.per_second, strict=True))
        if self.device_kind == "cuda":  # the host makes the next calls while the GPU computes
            return max(sum(computing), calling / GRAPH_GAIN if graphed else calling)
        return sum(computing) + calling


def card_rates(card: str) -> Rates:
    """Estimate the rates of one of `CARDS`."""
    name = card.lower().replace(" ", "")
    if name not in CARDS:
        raise unknown("card", card, CARDS)
    float32, bfloat16, gigabytes, free = CARDS[name]
    per_second = Work(
        float32_operations=SHARE_OF_OPERATIONS * 1e12 * float32,
        bfloat16_operations=SHARE_OF_OPERATIONS * 1e12 * (bfloat16 or float32),
        bytes=SHARE_OF_BANDWIDTH * 1e9 * gigabytes,
        calls=1 / CALL_SECONDS,
    )
    precision: Precision = "bfloat16" if bfloat16 else "float32"
    return Rates("cuda", name.upper(), False, precision, per_second, free * 2**30)


def measured_rates(device: torch.device) -> Rates:
    """Time a convolution, the layers that follow one, and calls on tiny tensors on `device`."""
    prepare(device)
    precision = encoder_precision(device)
    # A GPU needs larger tensors to be kept busy.
    count, width = (64, 256) if device.type == "cuda" else (32, 32)
    images = torch.ones(count, width, 32, 32, device=device).contiguous(memory_format=torch.channels_last)
    filters = torch.ones(width, width, 3, 3, device=device)
    float32 = _rate(lambda: _convolve(images, filters), device).operations
    bfloat16 = float32
    if precision == "bfloat16":
        low = images.bfloat16(), filters.bfloat16()
        bfloat16 = _rate(lambda: _convolve(*low), device).operations
    tiny = torch.ones(8, device=device, requires_grad=True)
    per_second = Work(
        float32_operations=float32,
        bfloat16_operations=bfloat16,
        bytes=_rate(lambda: _normalise_and_pool(images), device).bytes,
        calls=_rate(lambda: torch.autograd.grad(tiny.sin().sum(), tiny), device).calls,
    )
    return Rates(device.type, describe_device(device), True, precision, per_second, free_gpu_bytes(device))


def _convolve(images: Tensor, filters: Tensor) -> None:
    """Forward and backward, as in training."""
    inputs = images.detach().requires_grad_(), filters.detach().requires_grad_()
    output = F.conv2d(*inputs, padding=1)
    torch.autograd.grad(output, inputs, output)


def _normalise_and_pool(images: Tensor) -> None:
    """Forward and backward. Such layers move bytes several times more slowly than a plain sum does."""
    inputs = images.detach().requires_grad_()
    output = F.max_pool2d(F.batch_norm(inputs, None, None, training=True).relu(), 2)
    torch.autograd.grad(output, inputs, output)


def _rate(action: Callable[[], object], device: torch.device) -> Work:
    """The work that repeating `action` does in a second."""
    with CountWork() as counter:  # which also warms it up
        action()
    repeats = 0
    started = time.perf_counter()
    while time.perf_counter() - started < MEASURED_SECONDS:
        action()
        repeats += 1
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return counter.work.times(repeats / (time.perf_counter() - started))
