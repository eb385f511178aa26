"""A method's class, with where it came from and what importing it read and set."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from ..cache.code_hash import CodeHash
from ..cache.process_state import ProcessState
from ..cache.reads import Reads
from ..contract.faults import blaming
from ..contract.method import Method
from ..contract.options import build_options
from ..errors import InputError, unknown
from ..results.result import BUDGETS
from .submission import Submission


@dataclass(frozen=True)
class MethodSource:
    name: str
    cls: type[Method]
    # What finds it again from any folder, in another process; None for a class that was handed in.
    address: str | None = None
    submission: Submission | None = None
    # A submission's own options, which replace the class's.
    fixed_options: Mapping[str, Any] = field(default_factory=dict)
    imported_files: Mapping[str, str] = field(default_factory=dict)  # each with its module's name
    read_on_import: Reads = field(default_factory=dict)
    set_on_import: ProcessState = field(default_factory=dict)
    # An object from the user's own program, which has no code for anyone to run again.
    handed_in: bool = False

    @cached_property
    def code(self) -> CodeHash:
        """Of the class. Taken once, before running the method can change its globals."""
        with blaming(self.name, "the hashing of its code"):
            return CodeHash(self.cls)

    @cached_property
    def code_sha256(self) -> str:
        """Of the class and the submission's options."""
        return CodeHash(None, self.code.hexdigest, sorted(self.fixed_options.items())).hexdigest

    @property
    def files(self) -> dict[str, str]:
        """The source files behind `code`, also those that hold only constants."""
        return {**self.imported_files, **self.code.files}

    @property
    def revision(self) -> int:
        return self.submission.revision if self.submission else 1

    @property
    def has_checkpoints(self) -> bool:
        return bool(self.submission and self.submission.checkpoints)

    def has_preset(self, budget: str) -> bool:
        return budget in self.cls.presets

    def options(self, budget: str, overrides: Mapping[str, Any] | None = None) -> Any:
        """The class's `Options` at `budget`. `long` builds on `quick`."""
        for name in (budget, *self.cls.presets):
            if name not in BUDGETS:
                raise unknown("budget", name, BUDGETS)
        values: dict[str, Any] = {}
        if budget == "long":
            values |= self.cls.presets.get("quick", {})
        preset = self.cls.presets.get(budget, {})
        if budget == "smoke":  # which must stay quick, whatever the submission asks for
            values |= {**self.fixed_options, **preset}
        else:
            values |= {**preset, **self.fixed_options}
        values |= overrides or {}
        with blaming(self.name, "its Options"):
            return build_options(self.cls.Options, values, self.name)

    def build(self, options: Any, device: torch.device | str = "cpu") -> Method:
        with blaming(self.name, "__init__(options, device)"):
            method = self.cls(options, device)
            declared = method.external_data or ()
        is_list = isinstance(declared, str | list | tuple)
        if not is_list or not all(isinstance(each, str) for each in declared):
            raise InputError(
                f'external_data of {self.name} must name its sources, as in ["ImageNet weights"].'
            )
        return method
