"""The resumable training loop behind `run.loop`."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..cache.seeding import reseed
from ..cache.state_files import load_state, moved, save_state
from ..progress import note, track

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
    for label, part in parts.items():
        _check(label, part)
    first, spent = 0, 0.0
    saved = load_state(path)
    if saved is not None:
        first, spent = saved["step"], saved["seconds"]
        for label, part in parts.items():
            _restore(part, saved["parts"][label], device)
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
                save_state(
                    path, {"step": step + 1, "seconds": spent + now - started, "parts": _snapshot(parts)}
                )
                due = now + (interval and max(interval, (time.monotonic() - now) / MAX_SHARE_OF_TIME))
    reseed(device, *key, steps)


def _check(label: str, part: Any) -> None:
    """Now, and not at the first checkpoint, which a short trial never reaches."""
    if not hasattr(part, "state_dict") and not isinstance(part, torch.Tensor | dict | list):
        raise TypeError(
            f"run.loop restores modules, optimisers, tensors, lists and dicts in place, but '{label}' is a "
            f"{type(part).__name__}; put it in a dict"
        )


def _snapshot(part: Any) -> Any:
    if hasattr(part, "state_dict"):
        return part.state_dict()
    if isinstance(part, dict):
        return {name: _snapshot(value) for name, value in part.items()}
    return [_snapshot(value) for value in part] if isinstance(part, list) else part


def _restore(part: Any, state: Any, device: torch.device) -> Any:
    """`part` with `state` put into it in place, so that its aliases follow; else `state` itself."""
    if hasattr(part, "load_state_dict"):
        part.load_state_dict(state)
        if isinstance(part, torch.optim.Optimizer):
            _match_layouts(part)
    elif isinstance(part, torch.Tensor) and part.shape == getattr(state, "shape", None):
        part.detach().copy_(state)
    elif isinstance(part, dict):
        restored = {name: _restore(part.get(name), value, device) for name, value in state.items()}
        part.clear()
        part.update(restored)
    elif isinstance(part, list):
        part[:] = [_restore(part[i] if i < len(part) else None, each, device) for i, each in enumerate(state)]
    else:
        return moved(state, device)
    return part


def _match_layouts(optimizer: torch.optim.Optimizer) -> None:
    """Checkpoints come back contiguous, but fused optimisers take a state to be laid out as its parameter."""
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, torch.Tensor) and value.ndim and value.shape == parameter.shape:
                state[name] = torch.empty_like(parameter).copy_(value)
