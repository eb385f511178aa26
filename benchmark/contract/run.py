"""What `fit` is handed beside the data: the seed, the device, cached stages and a resumable loop."""

import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import torch

from ..cache.code_hash import CodeHash
from ..cache.seeding import reseed, seeded
from ..cache.state_files import Unstorable, load_state, save_state
from ..devices.choice import describe_device
from ..files import file_digests, locked
from ..home import fits_folder
from .checkpoints import resumable_loop

P = ParamSpec("P")
T = TypeVar("T")


class Computed(NamedTuple):
    value: Any
    bill: dict[str, float]  # the original seconds of this step and of each stage in it, by key
    device: str
    threads: int


class Run:
    """Each stage gets a `Run` of its own, which keeps its checkpoints and its bill."""

    def __init__(
        self, seed: int = 0, device: torch.device | str = "cpu", ways: int = 2, cache: Path | None = None
    ) -> None:
        self.seed, self.device, self.ways = seed, torch.device(device), ways
        self._cache = cache or fits_folder()
        self._name = "run"
        self._checkpoints: Path | None = None
        self._loops = 0
        self._started = time.monotonic()
        self._correction = 0.0  # what cached stages and resumed loops cost, less the time they took here
        self._billed: dict[str, float] = {}

    def stage(self, step: "Callable[Concatenate[Run, P], T]", *args: P.args, **kwargs: P.kwargs) -> T:
        """`step(run, *args, **kwargs)`, cached by its code, its arguments and the seed.

        It returns tensors, arrays and plain values, in lists and dicts; tensors come back on the CPU.
        """
        return self._stage(self.seed, step, args, kwargs)

    def shared_stage(self, step: "Callable[Concatenate[Run, P], T]", *args: P.args, **kwargs: P.kwargs) -> T:
        """A stage that all seeds share, such as a frozen encoder's features."""
        return self._stage(0, step, args, kwargs)

    def loop(self, name: str, steps: int, /, **parts: Any) -> Iterator[int]:
        """`range(steps)` with progress, checkpoints, and the generators seeded afresh for each step.

        `parts` is everything that the steps change: modules, optimisers, tensors, dicts of plain values.
        """
        if self._checkpoints is None:
            raise RuntimeError("run.loop works inside `fit` or a stage, which give its checkpoints a home")
        self._loops += 1
        return resumable_loop(
            name,
            steps,
            parts,
            path=self._checkpoints / f"loop-{self._loops}.safetensors",
            device=self.device,
            key=(self.seed, self._name, self._loops),
            credit=self._credit,
        )

    def cache_key(self) -> object:
        """For a stage whose closure holds a run."""
        return self.seed, self.ways

    def _credit(self, seconds: float) -> None:
        self._correction += seconds

    def _stage(self, seed: int, step: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        started = time.monotonic()
        code = CodeHash(step, args, sorted(kwargs.items()), file_digests([*args, *kwargs.values()]))
        # An encoder that never asks for the ways serves them all.
        key = stage_key(code.hexdigest, seed, self.ways if "ways" in code.names else None)
        child = Run(seed, self.device, self.ways, self._cache)
        record = child._cached(getattr(step, "__name__", "stage"), key, lambda: step(child, *args, **kwargs))
        self._billed |= record.bill
        self._correction -= time.monotonic() - started
        return record.value

    def _cached(self, name: str, key: str, compute: Callable[[], Any]) -> Computed:
        path = record_path(self._cache, name, key)
        with locked(path.with_suffix(".lock"), name):
            if (stored := load_state(path)) is None:
                record = self._computed(name, key, compute)
                try:
                    save_state(path, record._asdict())
                except Unstorable as error:
                    error.record = record
                    raise
                del record
                shutil.rmtree(path.with_suffix(".checkpoints"), ignore_errors=True)
                # Read back, so that the first run sees exactly what later ones will.
                stored = load_state(path)
        return Computed(**stored)

    def _computed(self, name: str, key: str, compute: Callable[[], Any]) -> Computed:
        self._name, self._started = name, time.monotonic()
        self._checkpoints = record_path(self._cache, name, key).with_suffix(".checkpoints")
        with seeded(self.device, self.seed, name):
            value = compute()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        seconds = max(0.0, time.monotonic() - self._started + self._correction)
        return Computed(
            value, self._billed | {key: seconds}, describe_device(self.device), torch.get_num_threads()
        )


def cached(run: Run, name: str, key: str, compute: Callable[[], Any]) -> Computed:
    """For the harness: `compute()`, which uses the fresh `run`, stored under a key of the caller's."""
    return run._cached(name, key, compute)


def uncached(run: Run, name: str, key: str, compute: Callable[[], Any]) -> Computed:
    """Like `cached`, for a value that is not stored. The stages in it still are."""
    return run._computed(name, key, compute)


def stage_key(*parts: Any) -> str:
    # Seeding decides a stage's numbers as much as its own code does.
    return CodeHash(reseed, parts).hexdigest


def record_path(cache: Path, name: str, key: str) -> Path:
    return cache / f"{re.sub(r'[^A-Za-z0-9_-]', '', name)}-{key[:32]}.safetensors"
