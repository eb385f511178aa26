"""Finding a method: by its submission's name or folder, as `FILE.py:Class`, or as a class."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ..cache.code_hash import CodeHash
from ..contract.faults import blaming
from ..contract.method import Method
from ..contract.options import build_options
from ..errors import InputError, unknown
from ..results.result import BUDGETS
from .loading import PACKAGE_PREFIX, import_file
from .partition_method import AdaptingMethod, PartitionMethod
from .submission import MANIFEST, Submission, read_submission, submission_folders


@dataclass(frozen=True)
class MethodSource:
    name: str
    cls: type[Method]
    # What finds it again from any folder, in another process; None for a class that was handed in.
    address: str | None = None
    submission: Submission | None = None

    @cached_property
    def code_sha256(self) -> str:
        """Taken once, before running the method can change its globals."""
        with blaming(self.name, "the hashing of its code"):
            return CodeHash(self.cls).hexdigest

    def reloaded(self) -> "MethodSource":
        """A method from a file, with fresh globals, as a worker process would have it."""
        from_file = self.address and self.cls.__module__.startswith(PACKAGE_PREFIX)
        return find_method(str(self.address)) if from_file else self

    def options(self, budget: str, overrides: Mapping[str, Any] | None = None) -> Any:
        for name in (budget, *self.cls.presets):
            if name not in BUDGETS:
                raise unknown("budget", name, BUDGETS)
        values = dict(self.cls.presets.get("quick", {})) if budget == "long" else {}
        values |= self.cls.presets.get(budget, {})
        values |= overrides or {}
        with blaming(self.name, "its Options"):
            return build_options(self.cls.Options, values, self.name)

    def build(self, options: Any, device: torch.device | str = "cpu") -> Method:
        with blaming(self.name, "__init__(options, device)"):
            method = self.cls(options, device)
            declared = method.external_data or ()
        if not isinstance(declared, str | list | tuple) or not all(
            isinstance(each, str) for each in declared
        ):
            raise InputError(
                f'external_data of {self.name} must name its sources, as in ["ImageNet weights"].'
            )
        return method


def find_method(method: "str | Path | type[Method] | MethodSource") -> MethodSource:
    if isinstance(method, MethodSource):
        return method
    if isinstance(method, type):
        return MethodSource(method.__name__, _checked(method, method.__name__))
    if not isinstance(method, str | Path):
        raise InputError(f"A method is a name or a class, not a {type(method).__name__} object.")
    text, folders = str(method), submission_folders()
    file, _, class_name = text.rpartition(":")
    if file.endswith(".py"):
        path = Path(file).expanduser().absolute()
        return MethodSource(class_name, _load_class(str(path), class_name), f"{path}:{class_name}")
    if text.endswith(".py"):
        raise InputError(f"Name the class too, as in `{text}:MyMethod`.")
    folder = folders.get(text, Path(text).expanduser())
    if not (folder / MANIFEST).is_file():
        raise unknown("method", text, folders)
    submission = read_submission(folder)
    module, _, class_name = submission.entry.partition(":")
    where = str(submission.folder / module) if module.endswith(".py") else module
    return MethodSource(submission.name, _load_class(where, class_name), str(submission.folder), submission)


def _load_class(where: str, name: str) -> type[Method]:
    with blaming(name, f"importing {where}"):
        module = import_file(Path(where)) if where.endswith(".py") else importlib.import_module(where)
    if not hasattr(module, name):
        methods = [key for key, value in vars(module).items() if _is_method(value)]
        raise unknown(f"class in {where}", name, methods)
    return _checked(getattr(module, name), name)


def _is_method(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Method)


def _checked(cls: Any, name: str) -> type[Method]:
    if not _is_method(cls):
        raise InputError(f"{name} is not a method. Make it a subclass of fewdiv.Method.")
    if issubclass(cls, AdaptingMethod):
        base = PartitionMethod if issubclass(cls, PartitionMethod) else AdaptingMethod
        if not issubclass(cls.Options, base.Options):
            raise InputError(
                f"The Options of {name} must extend {base.__name__}.Options, which the learner reads."
            )
    return cls
