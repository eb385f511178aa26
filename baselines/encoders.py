"""What the baselines that train an encoder from scratch share."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from fewdiv import TrainingData
from fewdiv.toolkit import Schedule, encoder_precision

STATISTICS_IMAGES = 512

# Batch norm needs two images.
BatchSize = Annotated[int, Field(ge=2)]
# What a stage gives: a frozen network, and the number format that it was trained in.
Trained = tuple[Any, str]


def schedule_of(options: Any, images: int, epochs: int = 0, cosine: bool = False) -> Schedule:
    """Make a schedule of `encoder_batch`, `encoder_lr` and `encoder_steps`, whose None means `epochs`."""
    batch = min(options.encoder_batch, images)
    steps = options.encoder_steps
    if steps is None:
        steps = epochs * (images // batch)
    return Schedule(steps, batch, options.encoder_lr, cosine)


def published_size(data: TrainingData) -> int:
    return 128 if data.kind == "faces" else 64


def place(model: nn.Module, device: torch.device) -> None:
    """Move `model` to `device`, in the memory layout that convolutions are fastest in."""
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def frozen(network: nn.Module, device: torch.device) -> Trained:
    return network.eval().requires_grad_(False), encoder_precision(device)


def conv_blocks(count: int, width: int) -> nn.Sequential:
    """Build `count` blocks of convolution, batch norm, ReLU and max-pool 2, with a flattened output."""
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
        self.mean = nn.Buffer(torch.zeros(1, 3, 1, 1))
        self.deviation = nn.Buffer(torch.ones(1, 3, 1, 1))

    def measure(self, data: TrainingData) -> None:
        images = data.images(slice(STATISTICS_IMAGES))
        deviation, mean = torch.std_mean(images, (0, 2, 3), keepdim=True)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation.clamp_min(1e-3))

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
