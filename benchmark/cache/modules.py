"""Whole torch modules as bytes, through torch's restricted loader, which builds only the classes allowed."""

import dataclasses
import io
import pickle
import pkgutil
from typing import Any

import torch

_FUNCTION_HOMES = ("torch.nn.functional", "torch._C._nn")


def module_to_bytes(module: torch.nn.Module) -> bytes | None:
    """None if it holds anything that `module_from_bytes` would refuse, such as a lambda."""
    try:
        torch.save(module, buffer := io.BytesIO())
    except (AttributeError, RuntimeError, TypeError, pickle.PicklingError):
        return None
    content = buffer.getvalue()
    return None if module_from_bytes(content) is None else content


def module_from_bytes(content: bytes) -> torch.nn.Module | None:
    """On the CPU. None if one of its classes is not allowed, or is no longer where it was."""
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content))
        allowed = [(found, name) for name in names if _is_allowed(found := pkgutil.resolve_name(name))]
        with torch.serialization.safe_globals(list(allowed)):
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (AttributeError, ImportError, ValueError, pickle.UnpicklingError):
        return None


def _is_allowed(found: Any) -> bool:
    """Modules, their configurations, and activation functions."""
    if isinstance(found, type):
        return issubclass(found, torch.nn.Module) or dataclasses.is_dataclass(found)
    return getattr(found, "__module__", None) in _FUNCTION_HOMES
