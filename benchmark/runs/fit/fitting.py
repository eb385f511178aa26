"""Fitting a method, or taking its fit from the cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from ...cache.process_state import isolated
from ...cache.state_files import moved
from ...contract.faults import blaming
from ...contract.images import to_images
from ...contract.method import Method
from ...contract.run import Computed, Run, cached, is_cached, uncached, work_key
from ...contract.training_data import TrainingData
from ...devices.choice import prepare
from ...devices.transfer import to_device
from ...identity.fingerprint import Fingerprint
from ...identity.reads import UNDECLARED, WAYS, Reads, files_among, note_paths, note_reads, recording
from ...methods.heads.options import without_head
from ...progress import note
from ..plan.setup import Setup

T = TypeVar("T")


@dataclass(frozen=True)
class Fit:
    """A fitted method. Use it inside `running()`."""

    setup: Setup
    method: Method
    record: Computed
    reads: Reads  # all that importing, building, fitting and loading it have read
    # Names what `predict` depends on. Seeds with the same fit, as of a frozen encoder, share it.
    content_key: str

    @contextmanager
    def running(self) -> Iterator[Reads]:
        """A block with the method's own torch settings. It yields all that the method has read by its end."""
        with isolated(self.setup.process_state), recording() as reads:
            prepare(self.setup.device)
            note_reads(self.reads)
            yield reads

    def inputs(self, pixels: np.ndarray) -> torch.Tensor:
        """Stored pixels as the images that the method is given."""
        return to_images(
            to_device(pixels, self.setup.device), getattr(self.setup.options, "image_size", None)
        )

    @property
    def modules(self) -> list[torch.nn.Module]:
        """The torch modules that the method keeps, or that are among its code's globals."""
        kept = [module for _, module in _modules(vars(self.method))]
        return [*kept, *self.setup.source.code.instances(torch.nn.Module)]


def fit_method(setup: Setup) -> Fit:
    """Train the method, unless its fit is stored."""
    source, method, run = setup.source, setup.method, setup.run(setup.seed)

    def compute() -> dict[str, Any]:
        note_reads(setup.reads)
        note_paths(source.code.instances(Path))
        with blaming(source.name, "fit"), without_head(method):
            method.fit(setup.data, run)
        with blaming(source.name, "state_dict"):
            # Weights alone do not say that `fit` left a module in eval mode.
            in_eval_mode = [path for path, module in _modules(vars(method)) if not module.training]
            return {"state": method.state_dict(), "in_eval_mode": in_eval_mode}

    with isolated(setup.process_state), recording() as reads:
        prepare(setup.device)
        before = Fingerprint(source.cls)
        record = cached(run, "fit", setup.key, compute, lambda: Fingerprint(source.cls).change_since(before))
        if record.why_not_stored:
            if UNDECLARED not in reads:
                note(f"The fit of {source.name} is not cached: {record.why_not_stored}.")
            if setup.device.type != "cpu":  # its stages' values came back on the CPU
                _restore(method, source.name, record.value)
            content = setup.key
        else:
            # Always from the stored state, so that a fresh fit and a cached one cannot differ.
            method = setup.build()
            _restore(method, source.name, record.value)
            content = record.value
    reads.pop(WAYS, None)  # which the keys of its results have
    # With the files that it read, whose content a method may hold on to outside its state.
    content_key = work_key(setup.recipe, content, list(files_among(reads).values()))
    return Fit(setup, method, record, reads, content_key)


def is_fitted(setup: Setup) -> bool:
    """Whether `fit_method` would find the fit stored."""
    return is_cached(setup.run(setup.seed), "fit", setup.key)


def as_in_fit(setup: Setup, doing: str, action: Callable[[Any, TrainingData, Run], T]) -> tuple[T, Reads]:
    """`action(method, data, run)` with the random state and the stages that `fit` has, and what it read."""
    run = setup.run(setup.seed)
    with blaming(setup.source.name, doing), isolated(setup.process_state), recording() as reads:
        prepare(setup.device)
        with without_head(setup.method):
            record = uncached(run, "fit", setup.key, lambda: action(setup.method, setup.data, run))
    return record.value, setup.reads | reads


def _restore(method: Method, name: str, stored: dict[str, Any]) -> None:
    with blaming(name, "load_state_dict"), without_head(method):
        method.load_state_dict(moved(stored["state"], method.device))
    for path, module in _modules(vars(method)):
        if path in stored["in_eval_mode"]:
            module.training = False


def _modules(holder: Any, path: str = "", depth: int = 4) -> Iterator[tuple[str, torch.nn.Module]]:
    """The torch modules in `holder`, each under a path that is the same after loading."""
    if isinstance(holder, torch.nn.Module):
        yield from holder.named_modules(prefix=path)
    elif depth > 0:
        for name, value in _members(holder):
            yield from _modules(value, f"{path}/{name}", depth - 1)


def _members(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, dict):
        return list(holder.items())
    if isinstance(holder, list | tuple):
        return list(enumerate(holder))
    return list(getattr(holder, "__dict__", {}).items())
