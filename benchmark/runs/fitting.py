"""A method bound to its options, training data and seed, and the cached fit that comes of it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch

from ..cache.seeding import generator_states, seeded
from ..cache.state_files import Unstorable, moved
from ..contract.faults import blaming
from ..contract.method import Method
from ..contract.options import plain_options
from ..contract.run import Computed, Run, cached, record_path, stage_key, uncached
from ..contract.training_data import TrainingData, training_data
from ..data.labels import Split
from ..data.store import Store
from ..devices.choice import prepare
from ..files import file_digests
from ..home import fits_folder
from ..methods.registry import MethodSource
from ..progress import note
from ..tasks.suites import Suite

T = TypeVar("T")


@dataclass(frozen=True)
class Fit:
    method: Method
    record: Computed
    # Names what `predict` depends on. Seeds with the same fit, as of a frozen encoder, share it.
    content_key: str


class Setup:
    """Everything that decides a fit. Of `suite`, label-free methods depend on the training data alone."""

    def __init__(
        self,
        source: MethodSource,
        store: Store,
        suite: Suite,
        *,
        budget: str,
        overrides: Mapping[str, Any],
        split: Split,
        ways: int,
        seed: int,
        device: torch.device,
        cache: Path | None = None,
    ) -> None:
        self.source, self.store, self.ways, self.seed, self.device = source, store, ways, seed, device
        self.cache = cache or fits_folder()
        self.code = source.code_sha256
        self.options = source.options(budget, overrides)
        self.method = self._build()
        self.data: TrainingData = training_data(store, suite, split, device, bool(self.method.supervised))
        self._recipe = self.code, plain_options(self.options), file_digests(vars(self.options).values())
        self.key = stage_key(self._recipe, self.data, ways, budget, seed)

    @property
    def is_cached(self) -> bool:
        return record_path(self.cache, "fit", self.key).exists()

    @cached_property
    def fit(self) -> Fit:
        prepare(self.device)
        run, name = self._run(), self.source.name

        def compute() -> dict[str, Any]:
            with blaming(name, "fit"):
                self.method.fit(self.data, run)
            with blaming(name, "state_dict"):
                resting = [path for path, module in _modules(self.method) if not module.training]
                return {"state": self.method.state_dict(), "in_eval_mode": resting}

        try:
            record = cached(run, "fit", self.key, compute)
        except Unstorable as error:
            note(
                f"The fit of {name} is not cached: {error}. Write state_dict and load_state_dict to keep it."
            )
            return Fit(self.method, error.record, self.key)
        # Always from the stored state, so that a fresh fit and a cached one cannot differ.
        method = self._build()
        content_key = stage_key(self._recipe, record.value, self._drew_in_init and self.seed)
        with blaming(name, "load_state_dict"):
            method.load_state_dict(moved(record.value["state"], self.device))
        for path, module in _modules(method):
            module.training &= path not in record.value["in_eval_mode"]
        return Fit(method, record, content_key)

    def as_in_fit(self, doing: str, action: Callable[[Any, TrainingData, Run], T]) -> T:
        """`action(method, data, run)` with the random state and the stages that `fit` would have."""
        prepare(self.device)
        run = self._run()
        with blaming(self.source.name, doing):
            return uncached(run, "fit", self.key, lambda: action(self.method, self.data, run)).value

    def _build(self) -> Method:
        with seeded(self.device, self.seed, "init"):
            before = generator_states()
            method = self.source.build(self.options, self.device)
            self._drew_in_init = generator_states() != before
        return method

    def _run(self) -> Run:
        return Run(self.seed, self.device, self.ways, self.cache)


def _modules(method: Method) -> Iterator[tuple[str, torch.nn.Module]]:
    """Weights alone do not say that `fit` left a module in eval mode."""
    for name, value in vars(method).items():
        if isinstance(value, torch.nn.Module):
            yield from value.named_modules(prefix=name)
