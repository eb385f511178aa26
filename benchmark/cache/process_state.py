"""The settings of the whole process that a method's file may change, such as torch's default dtype.

They hold while that method runs, and for no other.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# Each setting that can change a number: how to get it, and how to set it.
_NUMERICS: dict[str, tuple[Any, Any]] = {
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "matmul": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "deterministic": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    "autocast": (lambda: torch.is_autocast_enabled("cpu"), lambda on: torch.set_autocast_enabled("cpu", on)),
}
_SURROUNDINGS: dict[str, tuple[Any, Any]] = {
    "device": (torch.get_default_device, lambda device: torch.set_default_device(_unless_cpu(device))),
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "anomalies": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "folder": (os.getcwd, os.chdir),
}
_SETTINGS = _NUMERICS | _SURROUNDINGS

# Settings by name, and environment variables by "$NAME"; None is a variable that is not set.
ProcessState = dict[str, Any]


def numerics() -> list[str]:
    return [str(get()) for get, _ in _NUMERICS.values()]


@contextmanager
def isolated(wanted: ProcessState | None = None) -> Iterator[ProcessState]:
    """Run a block with gradients on and the `wanted` settings, and undo whatever it sets.

    Once the block has ended, the dict that was yielded holds what it had changed.
    """
    before, changes = _current(), ProcessState()
    try:
        _apply(wanted or {})
        with torch.inference_mode(False), torch.enable_grad():
            yield changes
    finally:
        after = _current()
        changed = [name for name in before | after if before.get(name) != after.get(name)]
        changes.update({name: after.get(name) for name in changed})
        _apply({name: before.get(name) for name in changed})


def _current() -> ProcessState:
    settings = {name: get() for name, (get, _) in _SETTINGS.items()}
    return settings | {f"${name}": value for name, value in os.environ.items()}


def _apply(state: ProcessState) -> None:
    for name, value in state.items():
        if name in _SETTINGS:
            _, put = _SETTINGS[name]
            put(value)
        elif value is None:
            os.environ.pop(name.removeprefix("$"), None)
        else:
            os.environ[name.removeprefix("$")] = value


def _unless_cpu(device: torch.device) -> torch.device | None:
    """Naming the CPU would leave a hook on every torch call; None removes it."""
    return None if device.type == "cpu" else device
