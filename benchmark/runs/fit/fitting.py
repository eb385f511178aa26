"""Fitting a method, or taking its fit from the cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ...cache.process_state import isolated
from ...cache.state_files import moved
from ...contract.faults import blaming
from ...contract.method import Method
from ...contract.run import WAYS, Computed, Run, cached, is_cached, uncached
from ...contract.training_data import TrainingData
from ...devices.choice import prepare
from ...identity.cache_key import key_with, stem_of, why_not_stored
from ...identity.fingerprint import Fingerprint
from ...identity.reads import Reads, recording
from ...progress import note
from ..plan.head_options import without_head
from ..plan.setup import Setup
from .modules import method_modules

T = TypeVar("T")


@dataclass(frozen=True)
class Fit:
    """A fitted method. Run it inside `isolated(setup.process_state)`."""

    setup: Setup
    method: Method
    record: Computed
    reads: Reads  # the files that fitting and loading read, beyond those of the setup
    # Names what `predict` depends on. Seeds with the same fit, as of a frozen encoder, share it.
    content_key: str

    @property
    def modules(self) -> list[torch.nn.Module]:
        """The torch modules that the method keeps, or that its code reaches."""
        reached = [each for each in self.setup.source.code.objects if isinstance(each, torch.nn.Module)]
        return [*(module for _, module in method_modules(self.method)), *reached]


def fit_method(setup: Setup) -> Fit:
    """Train the method, unless its fit is stored."""
    source, run, stem = setup.source, setup.run(setup.seed), _stem(setup)
    with isolated(setup.process_state):
        prepare(setup.device)
        before = Fingerprint(source.cls)

        def compute() -> dict[str, Any]:
            if setup.cache.has_earlier_fits():
                note(
                    f"The cache's fits from before 0.3 cannot be reused, so {source.name} is computed again."
                )
            return _fitted_state(setup.method, source.name, setup.data, run)

        with recording() as reads:
            record = cached(
                run, "fit", stem, compute, lambda: why_not_stored(before, Fingerprint(source.cls))
            )
            if record.why_not_stored:
                if not source.doubt:  # planning has said that
                    note(f"The fit of {source.name} is not cached: {record.why_not_stored}.")
                if setup.device.type != "cpu":
                    # Its stages' values came back on the CPU.
                    _restore(setup.method, source.name, record.value)
                return Fit(setup, setup.method, record, _files(reads), key_with(stem, reads))
            # Always from the stored state, so that a fresh fit and a cached one cannot differ.
            with recording() as read_to_load:
                method, _ = setup.build()
                _restore(method, source.name, record.value)
        seed = setup.seed if setup.draws_in_init else None
        # Also the files that `fit` read, whose content a method may hold on to outside its state.
        digests = [*_files(reads).values(), *read_to_load.values()]
        return Fit(setup, method, record, _files(reads), stem_of(setup.recipe, record.value, seed, digests))


def is_fitted(setup: Setup) -> bool:
    """Whether `fit_method` would find the fit stored."""
    return is_cached(setup.run(setup.seed), "fit", _stem(setup))


def as_in_fit(setup: Setup, doing: str, action: Callable[[Any, TrainingData, Run], T]) -> tuple[T, Reads]:
    """`action(method, data, run)` with the random state and the stages that `fit` has, and what it read."""
    source, run = setup.source, setup.run(setup.seed)
    with blaming(source.name, doing), isolated(setup.process_state), recording() as reads:
        prepare(setup.device)
        record = uncached(run, "fit", _stem(setup), lambda: action(setup.method, setup.data, run))
    return record.value, _files(reads)


def _stem(setup: Setup) -> str:
    return stem_of(setup.stem, _fitted_state, _restore)


def _files(reads: Reads) -> Reads:
    return {name: digest for name, digest in without_head(reads).items() if name != WAYS}


def _fitted_state(method: Method, name: str, data: TrainingData, run: Run) -> dict[str, Any]:
    with blaming(name, "fit"):
        method.fit(data, run)
    with blaming(name, "state_dict"):
        # Weights alone do not say that `fit` left a module in eval mode.
        in_eval_mode = [path for path, module in method_modules(method) if not module.training]
        return {"state": method.state_dict(), "in_eval_mode": in_eval_mode}


def _restore(method: Method, name: str, stored: dict[str, Any]) -> None:
    with blaming(name, "load_state_dict"):
        method.load_state_dict(moved(stored["state"], method.device))
    for path, module in method_modules(method):
        if path in stored["in_eval_mode"]:
            module.training = False
