"""What the baselines that train an encoder from scratch share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from fewdiv import Method, Run, RunError, TrainingData
from fewdiv.toolkit import memory_advice

STATISTICS_IMAGES = 512

# Batch norm needs two images.
Batch = Annotated[int, Field(ge=2)]


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    rate: float
    cosine: bool = False


def schedule_of(options: Any, images: int, epochs: int = 0, cosine: bool = False) -> Schedule:
    """From the options `encoder_batch`, `encoder_lr` and `encoder_steps`, whose None means `epochs`."""
    batch = min(options.encoder_batch, images)
    steps = epochs * (images // batch) if options.encoder_steps is None else options.encoder_steps
    return Schedule(steps, batch, options.encoder_lr, cosine)


def published_size(data: TrainingData) -> int:
    return 128 if data.kind == "faces" else 64


def minimise(
    run: Run,
    name: str,
    schedule: Schedule,
    loss: Callable[[int], Tensor],
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    **parts: Any,
) -> None:
    """Descend `loss(step)`, resumably. `parts` is whatever else the steps change."""
    with memory_advice("encoder_batch"):
        for step in run.loop(f"Training {name}", schedule.steps, model=model, optimizer=optimizer, **parts):
            share = (1 + math.cos(math.pi * step / schedule.steps)) / 2 if schedule.cosine else 1
            for group in optimizer.param_groups:
                group["lr"] = schedule.rate * share
            optimizer.zero_grad()
            loss(step).backward()
            optimizer.step()
    require_finite(name, *model.parameters())


def require_finite(name: str, *tensors: Tensor) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise RunError(f"Training {name} diverged to NaN. Lower encoder_lr with --set.")


def placed(model: nn.Module, device: torch.device) -> None:
    """Move `model` to `device`, in the memory layout that convolutions are fastest in."""
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def conv_blocks(count: int, width: int) -> nn.Sequential:
    """Each is a convolution, batch norm, ReLU and max-pool 2; the result is flattened."""
    layers: list[nn.Module] = []
    for block in range(count):
        conv = nn.Conv2d(width if block else 3, width, 3, padding=1, bias=False)
        # ReLU commutes with the pooling, and after it has a quarter of the work.
        layers += [conv, nn.BatchNorm2d(width), nn.MaxPool2d(2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten())


class Standardise(nn.Module):
    """Gives each colour channel of the training images mean 0 and deviation 1."""

    def __init__(self) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(1, 3, 1, 1)), nn.Buffer(torch.ones(1, 3, 1, 1))

    def measure(self, data: TrainingData) -> None:
        deviation, mean = torch.std_mean(data.images(slice(STATISTICS_IMAGES)), (0, 2, 3), keepdim=True)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation.clamp_min(1e-3))

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)


class NetworkMethod(Method):
    """A method whose fit is a dict with the `weights` of the network that `build` makes."""

    def build(self) -> nn.Module:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return self.state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = state
        self.network: Any = self.build()
        self.network.load_state_dict(state["weights"])
        placed(self.network.eval().requires_grad_(False), self.device)
