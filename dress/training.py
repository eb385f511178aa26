"""The training loop that FDAE and LSD share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fewdiv import Run, RunError, TrainingData
from fewdiv.toolkit import memory_advice, mixed_precision

WARM_UP_STEPS = 30


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    rate: float
    # Short runs warm up and then decay along a cosine; the published ones keep a constant rate.
    anneal: bool = False

    def rate_at(self, step: int) -> float:
        if not self.anneal:
            return self.rate
        return (
            self.rate * min(1, (step + 1) / WARM_UP_STEPS) * (1 + math.cos(math.pi * step / self.steps)) / 2
        )


def train(
    run: Run,
    name: str,
    data: TrainingData,
    size: int,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss: Callable[[Tensor], Tensor],
    schedule: Schedule,
    clip: float | None = None,
) -> None:
    """Minimise `loss` of batches of images of `size`."""
    with memory_advice("encoder_batch"):
        for step in run.loop(f"Training {name}", schedule.steps, model=model, optimizer=optimizer):
            optimizer.param_groups[0]["lr"] = schedule.rate_at(step)
            images = data.batch(step, schedule.batch, size, run.seed)
            optimizer.zero_grad()
            with mixed_precision(run.device):
                value = loss(images.contiguous(memory_format=torch.channels_last))
            value.backward()
            if clip:
                nn.utils.clip_grad_norm_(model.parameters(), clip, foreach=True)
            optimizer.step()
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise RunError(f"Training {name} diverged: its weights hold NaN. Try a larger encoder_batch.")
