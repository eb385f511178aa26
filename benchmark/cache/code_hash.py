"""Cache keys: a hash of some values and of all the code that they can reach.

From a function or class it follows globals, closures, defaults, base classes and imports, as far as
they stay in fewdiv or the user's own code. It reads loaded bytecode, so comments, docstrings, line
numbers and unreached code do not count, and classes from a notebook need no source file.
"""

import dataclasses
import dis
import enum
import functools
import hashlib
import importlib
import importlib.util
import io
import logging
import os
import re
import sys
from argparse import Namespace
from collections import deque
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from .libraries import is_library_file

# The package that a method's file and its neighbours are imported under.
LOADED_PACKAGE = "fewdiv.methods.loaded"

# These cannot change a number, so editing them must not cost anyone a fit.
_INERT_MODULES = {
    *("fewdiv.cache.code_hash", "fewdiv.cache.keys", "fewdiv.cache.reads", "fewdiv.cache.state_files"),
    *("fewdiv.contract.faults", "fewdiv.errors", "fewdiv.files", "fewdiv.home", "fewdiv.progress"),
    *("fewdiv.data.store", "fewdiv.results.result"),
}
_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice, PurePath, np.generic)
# What these hold is the machine's business, not the method's; lazy parameters hold nothing yet.
_LAZY = torch.nn.parameter.UninitializedTensorMixin  # type: ignore[attr-defined]
_SURROUNDINGS = (logging.Logger, io.IOBase, type(os.environ), _LAZY)
# Their objects say in their repr all that matters.
_TRANSPARENT_PACKAGES = {
    *sys.stdlib_module_names,
    "annotated_types",
    "fewdiv",
    "numpy",
    "pydantic",
    "pydantic_core",
    "torch",
}
_MODULE_BOOKKEEPING = set(vars(torch.nn.Module())) - {"training"}
_CLASS_BOOKKEEPING = {
    *("__abstractmethods__", "__annotate_func__", "__annotations__", "__annotations_cache__"),
    *("__dataclass_fields__", "__dataclass_params__", "__dict__", "__doc__", "__firstlineno__"),
    *("__module__", "__orig_bases__", "__parameters__", "__slotnames__", "__weakref__", "_abc_impl"),
}


class CodeHash:
    """`hexdigest` is the hash. The other attributes say what was met on the way."""

    def __init__(self, root: Any, *values: Any) -> None:
        self._sha = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}
        # An installed method's own package counts as its code, not as a library.
        root_package, _, _ = (getattr(root, "__module__", None) or "").partition(".")
        self._packages = {"fewdiv", "__main__", "", root_package}
        self.files: dict[str, str] = {}  # the source files, each with its module's name
        self.modules: list[torch.nn.Module] = []
        self.memoised: list[Any] = []  # the user's functions under `functools.cache`
        self.is_incomplete = False  # it met a library's object that it could not see into
        self._add([root, *values])
        self.hexdigest = self._sha.hexdigest()

    def _text(self, *parts: object) -> None:
        self._sha.update(repr(parts).encode())

    def _is_followed(self, module_name: str | None) -> bool:
        top = (module_name or "").partition(".")[0]
        if module_name in _INERT_MODULES or top in sys.stdlib_module_names:
            return False
        if top in self._packages:
            return True
        # Located without importing it, so that the answer is the same before and after a lazy import.
        file = getattr(sys.modules.get(top), "__file__", None)
        if top not in sys.modules:
            spec = importlib.util.find_spec(top)
            if spec is None:
                return False
            file = spec.origin
        return not is_library_file(file or "")

    def _is_users(self, module_name: str | None) -> bool:
        return self._is_followed(module_name) and is_users_module(module_name)

    def _add(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self._text(value)
        elif isinstance(value, _SURROUNDINGS) or type(value).__module__.startswith(("rich.", "tqdm.")):
            self._text(type(value).__name__)
        elif isinstance(value, torch.Tensor):
            self._text(value.dtype, tuple(value.shape))
            self._sha.update(value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            self._text(value.dtype.str, value.shape)
            self._sha.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, np.ndarray):
            self._add(value.tolist())
        elif isinstance(value, tuple):
            self._add_items("tuple", value)
        elif isinstance(value, set | frozenset):
            self._add_items("set", sorted(value, key=repr))
        elif id(value) in self._seen:
            self._text("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _add_items(self, kind: str, items: Any) -> None:
        self._text(kind, len(items))
        for item in items:
            self._add(item)

    def _add_object(self, value: Any) -> None:
        if isinstance(value, list | deque):
            self._add_items("list", value)
        elif isinstance(value, dict):
            self._add_items("dict", list(value.items()))
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, ModuleType):
            self._text("module", "" if self._is_followed(value.__name__) else value.__name__)
        elif isinstance(value, MethodType):
            self._add((value.__func__, value.__self__))
        elif isinstance(value, functools.partial):
            self._add((value.func, value.args, value.keywords))
        elif isinstance(value, property | functools.cached_property):
            self._add(value.fget if isinstance(value, property) else value.func)
        elif isinstance(value, enum.Enum):
            self._add((type(value), value.name, value.value))
        elif hasattr(value, "__wrapped__") and not self._is_followed(type(value).__module__):
            if hasattr(value, "cache_clear") and self._is_users(value.__module__):
                self.memoised.append(value)
            self._add(value.__wrapped__)
        else:
            self._add(type(value))
            self._add(self._contents(value))

    def _contents(self, value: Any) -> Any:
        if hasattr(value, "cache_key"):
            return value.cache_key()
        if dataclasses.is_dataclass(value):
            return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
        if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            weights = value.state_dict() if isinstance(value, torch.nn.Module) else None
            # Less the lines' places, and the numbers that TorchScript gives to what it compiles again.
            graph = str(getattr(value, "inlined_graph", ""))
            return re.sub(r"___torch_mangle_\d+\.| # .*", "", graph), weights
        if isinstance(value, torch.ScriptObject):  # such as a quantised layer's packed weights
            self.is_incomplete = True
            return None
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
            own = {name: each for name, each in vars(value).items() if name not in _MODULE_BOOKKEEPING}
            hooks = [*value._forward_pre_hooks.values(), *value._forward_hooks.values()]
            return own, value._modules, value._parameters, value._buffers, hooks
        if isinstance(value, torch.Generator):
            return value.initial_seed()
        if isinstance(value, np.random.Generator):
            return repr(value.bit_generator.seed_seq)
        if isinstance(value, SimpleNamespace | Namespace | torch.autocast):
            return vars(value)
        if self._is_followed(type(value).__module__) and hasattr(value, "__dict__"):
            return vars(value)
        if hasattr(value, "__array__"):
            return np.asarray(value)
        package, _, _ = type(value).__module__.partition(".")
        if package not in _TRANSPARENT_PACKAGES:
            import joblib

            try:
                return joblib.hash(value)  # such as a fitted estimator, whose repr has only its settings
            except Exception:  # whatever its pickling raises
                self.is_incomplete = True
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))

    def _add_class(self, cls: type) -> None:
        self._text("class", cls.__name__)
        if self._is_followed(cls.__module__):
            self._add(cls.__bases__)
            members = sorted(vars(cls).items())
            self._add(tuple(member for member in members if member[0] not in _CLASS_BOOKKEEPING))

    def _add_function(self, function: FunctionType) -> None:
        cells = []
        for cell in function.__closure__ or ():
            try:
                cells.append(cell.cell_contents)
            except ValueError:  # not yet bound
                cells.append(None)
        if not self._is_followed(function.__globals__.get("__name__")):
            self._text("library", function.__name__)
            # A library's decorator: what it wraps, what was registered with it, and its precision.
            casts = [cell for cell in cells if isinstance(cell, torch.autocast)]
            registered = list(getattr(function, "registry", {}).items())
            self._add((getattr(function, "__wrapped__", None), tuple(registered), tuple(casts)))
            return
        self._add((function.__defaults__, function.__kwdefaults__))
        reached, names = list(cells), set[str]()
        self.files[function.__code__.co_filename] = function.__globals__.get("__name__") or ""
        self._add_code(function.__code__, function.__globals__, reached, names)
        if "globals" in names:
            reached += _definitions(function.__globals__)
        for value in reached:
            self._add(value)
            if isinstance(value, ModuleType):
                self._add_attributes(value, sorted(names), set())

    def _add_code(self, code: CodeType, scope: dict[str, Any], reached: list[Any], names: set[str]) -> None:
        self._text(code.co_varnames, code.co_argcount, code.co_kwonlyargcount)
        names.update(code.co_names)
        skipped = ("NOP", "EXTENDED_ARG")
        steps = [step for step in dis.get_instructions(code) if step.opname not in skipped]
        offsets = [step.offset for step in steps]
        for index, step in enumerate(steps):
            self._text(step.opname)
            if isinstance(step.argval, CodeType):
                self._add_code(step.argval, scope, reached, names)
            elif step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
                self._text(int(np.searchsorted(offsets, step.argval)))
            elif step.opname == "KW_NAMES" and step.arg is not None:  # which dis leaves unresolved
                self._add(code.co_consts[step.arg])
            else:
                self._add(step.argval)
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope:
                reached.append(scope[step.argval])
            elif step.opname == "IMPORT_NAME":
                level, parts = steps[index - 2].argval, steps[index - 1].argval
                reached.extend(self._imported("." * level + step.argval, parts or (), scope))

    def _imported(self, name: str, parts: tuple[str, ...], scope: dict[str, Any]) -> list[ModuleType]:
        """The modules of an import inside a function."""
        try:
            name = importlib.util.resolve_name(name, scope.get("__package__"))
            if not self._is_followed(name):
                return []
            return [__import__(name, fromlist=parts), importlib.import_module(name)]
        except ImportError:
            return []

    def _add_attributes(self, module: ModuleType, names: list[str], visited: set[ModuleType]) -> None:
        """Those of a module's attributes that the function names."""
        if module in visited or not self._is_followed(module.__name__):
            return
        visited.add(module)
        if is_users_module(module.__name__) and (file := vars(module).get("__file__")):
            self.files[file] = module.__name__
        if "getattr" in names and is_users_module(module.__name__):
            self._add(tuple(_definitions(vars(module))))
        for name in names:
            value = getattr(module, name, None)
            if isinstance(value, ModuleType):
                self._add_attributes(value, names, visited)
            elif value is not None and name not in ("__file__", "__name__"):
                self._add((name, value))


def _definitions(scope: dict[str, Any]) -> list[Any]:
    """A module's own functions and classes: all that a look-up by a computed name may find."""
    defined = (value for _, value in sorted(scope.items()) if isinstance(value, FunctionType | type))
    return [value for value in defined if value.__module__ == scope.get("__name__")]


def is_users_module(name: str | None) -> bool:
    """Whether a module is not one of fewdiv's own."""
    name = name or ""
    return name.startswith(LOADED_PACKAGE) or not name.startswith("fewdiv.")
