"""A method's class, with where it came from and what importing it read and set."""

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
from ..identity.cache_key import of_fresh_import, stem_of, trusted
from ..identity.fingerprint import Fingerprint
from ..identity.reads import Reads
from ..results.result import BUDGETS
from .heads.options import added_by_head, options_class
from .submission import Submission


@dataclass(frozen=True)
class MethodSource:
    name: str
    cls: type[Method]
    code: Fingerprint
    code_key: str  # stands for the class in cache keys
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

    @classmethod
    def of(cls, name: str, method: type[Method], address: str | None = None, **how: Any) -> "MethodSource":
        """Identify the class as it is now, before running it can change its globals."""
        code = Fingerprint(method)
        files = how.get("imported_files")
        return cls(
            name, method, code, of_fresh_import(code, files) if files else trusted(code), address, **how
        )

    @property
    def code_sha256(self) -> str:
        return stem_of(self.code_key, sorted(self.fixed_options.items()))

    @property
    def files(self) -> dict[str, str]:
        """The source files behind `code`, also those that hold only constants."""
        return {**self.imported_files, **self.code.files}

    @property
    def doubt(self) -> str:
        """Why nothing of this method can be reused; empty if it can."""
        return self.code.hidden_code if self.imported_files else self.code.doubt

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
