"""Fits and checkpoints on disk: safetensors with a JSON outline and a checksum."""

import dataclasses
import hashlib
import io
import json
import os
import pickle
import pkgutil
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from ..errors import NewerFormat
from ..files import replacing
from ..progress import warn

STATE_FORMAT = 3


class Unstorable(TypeError):
    """A state holds something other than tensors, arrays, modules and plain values."""


def save_state(path: Path, state: Any) -> None:
    tensors: dict[str, torch.Tensor] = {}
    outline = json.dumps(_outline(state, tensors, "state"))
    metadata = {"format": str(STATE_FORMAT), "outline": outline, "sha256": _checksum(outline, tensors)}
    with replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode
        try:
            safetensors.torch.save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            # It reports the system's errors, a full disk among them, as text alone.
            if code := re.search(r"(?:os error|code:) (\d+)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from None
            raise
        draft.chmod(mode)  # it may have made the file private, and a lab may share its fits


def load_state(path: Path, mapped: bool = False) -> Any:
    """The state, on the CPU or else `mapped`. None if the file is absent, damaged or of no more use."""
    if not path.exists():
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
            if int(metadata["format"]) > STATE_FORMAT:
                raise NewerFormat(path, metadata["format"])
        # Through a map of its own, so that the pages that the checksum reads are let go.
        intact = metadata["sha256"] == _checksum(metadata["outline"], safetensors.torch.load_file(path))
    except NewerFormat:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        intact = False
    if not intact:
        warn(f"the cache file {path} is damaged; that step will be computed again.")
        with suppress(OSError):  # the folder may be read-only
            path.unlink()
        return None
    tensors = safetensors.torch.load_file(path)
    if not mapped:  # tensors that lie in the file's map are not aligned as torch's own are
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    try:
        return _restore(json.loads(metadata["outline"]), tensors)
    except Unstorable:
        return None


def moved(state: Any, device: torch.device) -> Any:
    """`state` with its tensors on `device`."""
    if isinstance(state, dict):
        return {key: moved(value, device) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(moved(value, device) for value in state)
    return state.to(device) if isinstance(state, torch.Tensor | torch.nn.Module) else state


def _checksum(outline: str, tensors: dict[str, torch.Tensor]) -> str:
    sha = hashlib.sha256(outline.encode())
    for name, tensor in sorted(tensors.items()):
        sha.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        sha.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return sha.hexdigest()


def _outline(value: Any, tensors: dict[str, torch.Tensor], where: str) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        name = str(len(tensors))
        if isinstance(value, np.ndarray):
            tensors[name] = torch.from_numpy(value.copy(order="C"))
            return {"array": name}
        tensors[name] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, torch.nn.Module):
        try:
            torch.save(value, buffer := io.BytesIO())
            _load_module(buffer.getvalue())
        except (AttributeError, RuntimeError, TypeError, pickle.PicklingError):
            raise Unstorable(
                f"{where} is a module that holds a lambda, a nested class or a library's object"
            ) from None
        name = str(len(tensors))
        tensors[name] = torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)
        return {"module": name}
    if type(value) in (list, tuple, torch.Size):  # a named tuple would lose its names
        items = [_outline(item, tensors, f"{where}[{index}]") for index, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    if isinstance(value, dict):
        pairs = [
            [_outline(key, tensors, f"a key of {where}"), _outline(item, tensors, f"{where}[{key!r}]")]
            for key, item in value.items()
        ]
        return {"dict": pairs}
    raise Unstorable(
        f"{where} is a {type(value).__name__}, not a tensor, an array, a module or a plain value"
    )


def _restore(outline: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind in ("tensor", "array"):
        return tensors[content] if kind == "tensor" else tensors[content].numpy()
    if kind == "module":
        return _load_module(tensors[content].numpy().tobytes())
    if kind == "dict":
        return {_restore(key, tensors): _restore(item, tensors) for key, item in content}
    items = [_restore(item, tensors) for item in content]
    return items if kind == "list" else tuple(items)


def _load_module(content: bytes) -> torch.nn.Module:
    """Read a whole module with torch's restricted loader, which builds only what `_is_allowed`."""
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content))
        found = [(pkgutil.resolve_name(name), name) for name in names]
        with torch.serialization.safe_globals([each for each in found if _is_allowed(each[0])]):
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (AttributeError, ImportError, ValueError, pickle.UnpicklingError) as error:
        raise Unstorable(str(error)) from None


def _is_allowed(found: Any) -> bool:
    """Modules, their configurations, and activation functions."""
    if isinstance(found, type):
        return issubclass(found, torch.nn.Module) or dataclasses.is_dataclass(found)
    return getattr(found, "__module__", None) in ("torch.nn.functional", "torch._C._nn")
