"""The resumable training loop behind `run.loop`."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..progress import note, track
from .seeding import reseed
from .state_files import load_state, save_state

# Slow checkpoints are spaced further apart, to stay under this share of the time.
MAX_SHARE_OF_TIME = 0.03


def resumable_loop(
    name: str,
    steps: int,
    parts: dict[str, Any],
    *,
    path: Path,
    device: torch.device,
    key: tuple[str | int, ...],
    credit: Callable[[float], None],
) -> Iterator[int]:
    """Yield the steps still to do. `credit` is told the seconds that earlier attempts spent."""
    first, spent = 0, 0.0
    saved = load_state(path)
    if saved is not None:
        first, spent = saved["step"], saved["seconds"]
        for label, part in parts.items():
            _restore(part, saved["parts"][label])
        credit(spent)
        note(f"{name}: resuming at step {first:,} of {steps:,}")
    del saved

    interval = float(os.environ.get("FEWDIV_CHECKPOINT_SECONDS", 10))
    started = time.monotonic()
    due = started + interval
    with track(name, steps, first) as advance:
        for step in range(first, steps):
            # A seed for each step, so that a checkpoint needs no generator state.
            reseed(device, *key, step)
            yield step
            advance(1)
            now = time.monotonic()
            if now >= due or (step + 1 == steps and now - started >= interval):
                states = {label: _snapshot(part) for label, part in parts.items()}
                save_state(path, {"step": step + 1, "seconds": spent + now - started, "parts": states})
                due = now + (interval and max(interval, (time.monotonic() - now) / MAX_SHARE_OF_TIME))
    reseed(device, *key, steps)


def _snapshot(part: Any) -> Any:
    if hasattr(part, "state_dict"):
        return part.state_dict()
    if isinstance(part, torch.Tensor | dict):
        return part
    raise TypeError(f"run.loop saves modules, optimisers, tensors and dicts, not a {type(part).__name__}")


def _restore(part: Any, state: Any) -> None:
    if hasattr(part, "load_state_dict"):
        part.load_state_dict(state)
    elif isinstance(part, torch.Tensor):
        part.detach().copy_(state)
    else:
        for name, value in state.items():
            if isinstance(part.get(name), torch.Tensor) and part[name].shape == value.shape:
                part[name].detach().copy_(value)
            else:
                part[name] = value
