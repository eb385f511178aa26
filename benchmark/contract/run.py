"""What `fit` is handed beside the data: the seed, the device, cached stages and a resumable loop."""

import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import torch

from ..cache.code_hash import CodeHash, is_users_module
from ..cache.keys import current_keys, record_path, remember_reads, stage_key
from ..cache.reads import Reads, note_reads, reads_so_far, recording
from ..cache.seeding import seeded
from ..cache.state_files import Unstorable, load_state, save_state
from ..devices.choice import describe_device
from ..files import file_digests, locked
from ..home import fits_folder
from ..progress import note
from .checkpoints import resumable_loop

P = ParamSpec("P")
T = TypeVar("T")

# Among a stage's reads, this name stands for `run.ways`.
WAYS = "run.ways"


class Computed(NamedTuple):
    """A stage's value, and what it took."""

    value: Any
    bill: dict[str, float]  # the original seconds of this step and of each stage in it, by key
    device: str
    threads: int


class Run:
    """The seed, device and ways of a fit, with cached stages and a resumable loop.

    The harness makes one for `fit`, and another for each stage. Make your own to try a stage alone.

    Args:
        seed: seeds the global generators in each stage and step.
        device: where to compute.
        ways: the number of classes in an episode.
        cache: the folder of stored stages; by default that of `fewdiv eval`.

    Example:
        >>> def noise(run, size):
        ...     return torch.rand(size)
        >>> torch.equal(Run(seed=1).stage(noise, 3), Run(seed=1).stage(noise, 3))
        True
    """

    def __init__(
        self, seed: int = 0, device: torch.device | str = "cpu", ways: int = 2, cache: Path | None = None
    ) -> None:
        self.seed = seed
        self.device = torch.device(device)
        self._ways = ways
        self._cache = cache or fits_folder()
        self._read_on_import: Reads = {}
        self._head_values: Reads = {}
        self._name = "run"
        self._checkpoints: Path | None = None
        self._loops = 0
        self._correction = 0.0  # what cached stages and resumed loops cost, less the time they took here
        self._billed: dict[str, float] = {}

    @property
    def ways(self) -> int:
        """The classes in an episode. A stage that never asks, such as an encoder, serves every number."""
        note_reads({WAYS: str(self._ways)})
        return self._ways

    def stage(self, step: "Callable[Concatenate[Run, P], T]", *args: P.args, **kwargs: P.kwargs) -> T:
        """`step(run, *args, **kwargs)`, cached by its code, its arguments, the seed and the files it reads.

        It returns tensors, arrays, modules and plain values, in lists and dicts. They come back on the CPU.
        """
        return self._stage(self.seed, step, args, kwargs)

    def shared_stage(self, step: "Callable[Concatenate[Run, P], T]", *args: P.args, **kwargs: P.kwargs) -> T:
        """A stage that all seeds share, such as a frozen encoder's features."""
        return self._stage(0, step, args, kwargs)

    def loop(self, name: str, steps: int, /, **parts: Any) -> Iterator[int]:
        """`range(steps)` with progress, checkpoints, and the generators seeded afresh for each step.

        Args:
            name: shown beside the progress.
            parts: everything that the steps change: modules, optimisers, tensors, dicts of plain values.
        """
        if self._checkpoints is None:
            raise RuntimeError("run.loop works inside `fit` or a stage, which give its checkpoints a home")
        self._loops += 1
        # Fits of two numbers of ways share a stem, and must not overwrite each other's checkpoints.
        ways = f"-{self._ways}way" if WAYS in reads_so_far() else ""
        return resumable_loop(
            name,
            steps,
            parts,
            path=self._checkpoints / f"loop-{self._loops}{ways}.safetensors",
            device=self.device,
            key=(self.seed, self._name, self._loops),
            values=self._values,
            credit=self._credit,
        )

    def cache_key(self) -> object:
        """For a stage whose closure holds a run."""
        return self.seed, self._ways

    @property
    def _values(self) -> dict[str, str]:
        """What a stage can read from the run and the options, as it reads files from the disk."""
        return {WAYS: str(self._ways)} | self._head_values

    def _credit(self, seconds: float) -> None:
        self._correction += seconds

    def _stage(self, seed: int, step: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        started = time.monotonic()
        code = CodeHash(step, args, sorted(kwargs.items()), file_digests([*args, *kwargs.values()]))
        # A global that was loaded from a file may be an object that the hash cannot see into.
        is_users = is_users_module(getattr(step, "__module__", None))
        imported = sorted(self._read_on_import.values()) if is_users else []
        child = method_run(
            seed, self.device, self._ways, self._cache, self._read_on_import, self._head_values
        )
        name = getattr(step, "__name__", "stage")
        stem = stage_key(code.hexdigest, seed, imported, resumable_loop)
        try:
            record = cached(child, name, stem, lambda: step(child, *args, **kwargs))
        except Unstorable as error:
            note(f"The stage {name} is not cached: {error}. Return a network as its state_dict() to keep it.")
            record = error.record
        self._billed |= record.bill
        self._correction -= time.monotonic() - started
        return record.value


def method_run(
    seed: int, device: torch.device, ways: int, cache: Path, read_on_import: Reads, head_values: Reads
) -> Run:
    """For the harness: the run of a method whose file read `read_on_import` as it was imported.

    `head_values` are the options that count only for work that reads them.
    """
    run = Run(seed, device, ways, cache)
    run._read_on_import = read_on_import
    run._head_values = head_values
    return run


def cached(run: Run, name: str, stem: str, compute: Callable[[], Any]) -> Computed:
    """For the harness: `compute()`, which uses the fresh `run`, stored under a stem of the caller's."""
    # Before the lock, which a read-only folder would refuse.
    if stored := _stored(run, name, stem):
        return stored
    with locked(record_path(run._cache, name, stem).with_suffix(".lock"), name):
        if stored := _stored(run, name, stem):
            return stored
        with recording() as reads:
            record = uncached(run, name, stem, compute)
        path = record_path(run._cache, name, remember_reads(run._cache, stem, reads))
        try:
            save_state(path, record._asdict())
        except Unstorable as error:
            error.record = record
            raise
        del record
        shutil.rmtree(_checkpoints_folder(run, name, stem), ignore_errors=True)
        # Read back, so that the first run sees exactly what later ones will.
        return Computed(**load_state(path))


def is_cached(run: Run, name: str, stem: str) -> bool:
    keys = current_keys(run._cache, stem, run._values)
    return any(record_path(run._cache, name, key).exists() for key, _ in keys)


def uncached(run: Run, name: str, stem: str, compute: Callable[[], Any]) -> Computed:
    """Like `cached`, for a value that is not stored. The stages in it still are."""
    run._name = name
    run._checkpoints = _checkpoints_folder(run, name, stem)
    started = time.monotonic()
    with seeded(run.device, run.seed, name):
        value = compute()
    if run.device.type == "cuda":
        torch.cuda.synchronize(run.device)
    seconds = max(0.0, time.monotonic() - started + run._correction)
    return Computed(
        value, run._billed | {stem: seconds}, describe_device(run.device), torch.get_num_threads()
    )


def _stored(run: Run, name: str, stem: str) -> Computed | None:
    for key, reads in current_keys(run._cache, stem, run._values):
        if (state := load_state(record_path(run._cache, name, key))) is not None:
            note_reads(reads)
            return Computed(**state)
    return None


def _checkpoints_folder(run: Run, name: str, stem: str) -> Path:
    return record_path(run._cache, name, stem).with_suffix(".checkpoints")
