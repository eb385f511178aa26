"""Whole torch modules as bytes, through torch's restricted loader, which builds only the classes allowed."""

import dataclasses
import io
import pickle
import pkgutil
import sys
from typing import Any, NamedTuple

import torch

from .code_hash import LOADED_PACKAGE, CodeHash, is_users_module
from .libraries import is_library_file

_FUNCTION_HOMES = ("torch.nn.functional", "torch._C._nn")


class PackedModule(NamedTuple):
    content: bytes
    classes: dict[str, str]  # the hash of each of the user's classes in it, by its full name


def pack_module(module: torch.nn.Module) -> PackedModule | None:
    """None if it holds anything that `unpack_module` would refuse, such as a lambda."""
    try:
        torch.save(module, buffer := io.BytesIO())
    except (AttributeError, RuntimeError, TypeError, pickle.PicklingError):
        return None
    content = buffer.getvalue()
    found = {name: pkgutil.resolve_name(name) for name in _names_in(content)}
    packed = PackedModule(
        content, {name: CodeHash(cls).hexdigest for name, cls in found.items() if _is_users(cls)}
    )
    return None if unpack_module(packed) is None else packed


def unpack_module(packed: PackedModule) -> torch.nn.Module | None:
    """On the CPU. None if one of its classes is not allowed, is gone, or has changed."""
    try:
        found = [(_find(name, packed.classes.get(name)), name) for name in _names_in(packed.content)]
        with torch.serialization.safe_globals([(cls, name) for cls, name in found if _is_allowed(cls)]):
            return torch.load(io.BytesIO(packed.content), map_location="cpu", weights_only=True)
    except (AttributeError, ImportError, ValueError, pickle.UnpicklingError):
        return None


def _names_in(content: bytes) -> list[str]:
    return torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content))


def _find(name: str, code_sha256: str | None) -> Any:
    """A user's class goes by its code, since a copy of a method's file has its keys but another name."""
    if code_sha256 is None:
        return pkgutil.resolve_name(name)
    if name.startswith(LOADED_PACKAGE):
        _, _, class_name = name.rpartition(".")
        loaded = [module for key, module in list(sys.modules.items()) if key.startswith(LOADED_PACKAGE)]
        candidates = [getattr(module, class_name) for module in loaded if hasattr(module, class_name)]
    else:
        candidates = [pkgutil.resolve_name(name)]
    return next((cls for cls in candidates if CodeHash(cls).hexdigest == code_sha256), None)


def _is_users(found: Any) -> bool:
    module = sys.modules.get(getattr(found, "__module__", ""))
    if not isinstance(found, type) or module is None or module.__name__ in sys.stdlib_module_names:
        return False
    return is_users_module(module.__name__) and not is_library_file(vars(module).get("__file__") or "")


def _is_allowed(found: Any) -> bool:
    """Modules, their configurations, and activation functions."""
    if isinstance(found, type):
        return issubclass(found, torch.nn.Module) or dataclasses.is_dataclass(found)
    return getattr(found, "__module__", None) in _FUNCTION_HOMES
