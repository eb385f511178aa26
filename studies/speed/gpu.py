"""`fewdiv bench --only gpu`: the acceptance of a GPU, with no data."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import Any

import torch

from fewdiv.devices.precision import encoder_precision
from fewdiv.devices.transfer import ROOM_FOR_TRAINING, free_gpu_bytes
from fewdiv.progress import note

from .gpu_checks import check_gradient, check_graph, check_resuming
from .paper_fits import CELEBA, PAPER_FITS, TrialFit
from .timing import timed

# Small networks show a wrong gradient as well as the published ones, which would take the CPU minutes.
COMPARED_BUDGET = "quick"
TIMED_BUDGET = "paper"
# cuDNN tries its algorithms in the first steps, and the meta-step is captured.
WARM_UP_STEPS = 3
STEPS_A_ROUND = 4
# The timing of one training ends with the round that passes this.
SECONDS_A_TRAINING = 8.0

COMPARED = [
    *(fit for fit in PAPER_FITS if fit.method != "dress" and fit.stand_in == CELEBA),
    *(TrialFit("dress", CELEBA, {"encoder": encoder}) for encoder in ("fdae", "lsd")),
]
RESUMED = [TrialFit("ptft", CELEBA), TrialFit("random-partitions", CELEBA)]


def acceptance(device: torch.device, rounds: int) -> dict[str, Any]:
    """The checks' findings and the presets' figures. A failure is recorded, and stops nothing."""
    checks: dict[str, Callable[[], str]] = {}
    for fit in COMPARED:
        checks[f"gradient of {fit.title}"] = partial(
            check_gradient, _for_comparing(fit), COMPARED_BUDGET, device
        )
    checks["graph capture"] = partial(check_graph, TIMED_BUDGET, device)
    for fit in RESUMED:
        checks[f"resuming {fit.title}"] = partial(check_resuming, fit, device)

    # Two runs then differ only by what is being checked.
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=True):
        findings = [_attempt(name, partial(_finding, check)) for name, check in checks.items()]
    with _as_small_card(device):
        presets = [
            _attempt(
                f"{fit.title} on {fit.stand_in.name}", partial(_measure, fit, TIMED_BUDGET, device, rounds)
            )
            for fit in PAPER_FITS
        ]
    return {
        "passed": all(row["passed"] for row in findings + presets),
        "precision": encoder_precision(device),
        "checks": findings,
        "presets": presets,
    }


def _for_comparing(fit: TrialFit) -> TrialFit:
    if fit.method != "random-partitions":
        return fit
    # Each further inner step multiplies the rounding, until two correct gradients look unlike.
    return TrialFit(fit.method, fit.stand_in, fit.options | {"inner_steps": 1})


def _finding(check: Callable[[], str]) -> dict[str, Any]:
    return {"finding": check()}


def _attempt(name: str, action: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    note(f"Checking {name}")
    try:
        return {"name": name, "passed": True} | action()
    except Exception as error:  # time on a GPU is scarce, so one run should find all that is wrong
        return {"name": name, "passed": False, "finding": f"{type(error).__name__}: {error}"}


@contextmanager
def _as_small_card(device: torch.device) -> Iterator[None]:
    """Hold all the memory that a 16 GB card would not have, so that a preset which needs more fails."""
    _free_memory()
    surplus = max(0, free_gpu_bytes(device) - ROOM_FOR_TRAINING)
    ballast = torch.empty(surplus, dtype=torch.uint8, device=device)
    yield
    del ballast
    _free_memory()


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _measure(fit: TrialFit, budget: str, device: torch.device, rounds: int) -> dict[str, Any]:
    """A step's seconds, with the reading of its images, and the most memory that torch holds for it."""
    _free_memory()
    held_before = torch.cuda.memory_reserved(device)
    training = fit.first_training(budget, device).within(free_gpu_bytes(device))
    indices = iter(range(WARM_UP_STEPS + rounds * STEPS_A_ROUND))

    def run_steps(count: int) -> None:
        for _ in range(count):
            training.step(next(indices))

    timed(partial(run_steps, WARM_UP_STEPS), device)
    _free_memory()
    torch.cuda.reset_peak_memory_stats(device)
    deadline = time.monotonic() + SECONDS_A_TRAINING
    seconds = []
    for _ in range(rounds):
        seconds.append(timed(partial(run_steps, STEPS_A_ROUND), device).wall / STEPS_A_ROUND)
        if time.monotonic() > deadline:
            break
    return {
        "training": training.name,
        "steps": training.schedule.steps,
        "step_seconds": median(seconds),
        "hours": training.schedule.steps * median(seconds) / 3600,
        "peak_bytes": torch.cuda.max_memory_reserved(device) - held_before,
    }
