"""A method's class, with where it came from and what importing it read and set."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..cache.process_state import ProcessState
from ..contract.faults import blaming
from ..contract.method import Method
from ..contract.options import build_options
from ..errors import unknown
from ..identity.code import digest, is_reusable, source_digest
from ..identity.fingerprint import Fingerprint
from ..identity.reads import UNDECLARED, Reads, libraries_named
from ..results.result import BUDGETS
from .heads.options import added_by_head, options_class
from .submission import Submission


@dataclass(frozen=True)
class MethodSource:
    name: str
    cls: type[Method]
    code: Fingerprint
    code_key: str  # stands for the class in cache keys
    row_key: str  # stands for it on the leaderboard, where only its author's code counts
    reads: Reads  # what importing it read, its libraries, and whether it is undeclared
    # What finds it again from any folder, in another process; None for a class that was handed in.
    address: str | None = None
    submission: Submission | None = None
    # A submission's own options, which replace the class's.
    fixed_options: Mapping[str, Any] = field(default_factory=dict)
    set_on_import: ProcessState = field(default_factory=dict)
    # An object from the user's own program, which has no code for anyone to run again.
    handed_in: bool = False

    @classmethod
    def of(cls, name: str, method: type[Method], address: str | None = None, **how: Any) -> "MethodSource":
        """Identify the class as it is now, before running it can change its globals."""
        code = Fingerprint(method)
        if address:
            row_key = digest(method.__name__, sorted(map(source_digest, code.files)))
        else:  # a script's file also says what to evaluate, and a notebook has none
            row_key = digest(code.values, code.bytecode)
        reads = libraries_named(code.libraries)
        if not is_reusable(method):
            reads[UNDECLARED] = name
        return cls(name, method, code, code.key(), row_key, reads, address, **how)

    @property
    def code_sha256(self) -> str:
        """Results of one revision share a row only if this is the same."""
        return digest(self.row_key, sorted(self.fixed_options.items()))

    @property
    def own_files(self) -> list[Path]:
        """The author's Python files: the class's own, and those that it imports."""
        return [Path(os.path.abspath(file)) for file in self.code.files]

    @property
    def folder(self) -> Path | None:
        return self.submission.folder if self.submission else None

    @property
    def revision(self) -> int:
        return self.submission.revision if self.submission else 1

    @property
    def has_checkpoints(self) -> bool:
        return bool(self.submission and self.submission.checkpoints)

    def has_preset(self, budget: str) -> bool:
        return budget in self.cls.presets

    def options(self, budget: str, overrides: Mapping[str, Any] | None = None) -> Any:
        """The class's `Options` at `budget`, with those of its head."""
        overrides = overrides or {}
        values = self._preset(budget) | dict(overrides)
        cls = self.options_class(budget, overrides)
        chosen = {*self.fixed_options, *overrides}
        if "head" in chosen:  # the class's presets were written for another head
            values = {
                name: values[name] for name in values if name in chosen or name not in added_by_head(cls)
            }
        with blaming(self.name, "its Options"):
            return build_options(cls, values, self.name)

    def options_class(self, budget: str, overrides: Mapping[str, Any]) -> type:
        """The class of `options`, whose fields depend on the head."""
        # A head that the submission names is a file of the submission's.
        folder = None if "head" in overrides else self.folder
        with blaming(self.name, "its Options"):
            return options_class(self.cls, self._preset(budget) | dict(overrides), folder)

    def build(self, options: Any, device: torch.device | str = "cpu") -> Method:
        with blaming(self.name, "__init__(options, device)"):
            return self.cls(options, device)

    def _preset(self, budget: str) -> dict[str, Any]:
        """The values of the class and the submission at `budget`. `long` builds on `quick`."""
        for name in (budget, *self.cls.presets):
            if name not in BUDGETS:
                raise unknown("budget", name, BUDGETS)
        values = dict(self.cls.presets.get("quick", {})) if budget == "long" else {}
        preset = self.cls.presets.get(budget, {})
        if budget == "smoke":  # which must stay quick, whatever the submission asks for
            return {**self.fixed_options, **preset}
        return {**values, **preset, **self.fixed_options}
