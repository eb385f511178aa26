"""Running the benchmarks that were asked for."""

from collections.abc import Callable, Sequence

import torch

from fewdiv.cache.seeding import seeded
from fewdiv.devices.choice import choose_device, describe_device, prepare
from fewdiv.errors import unknown
from fewdiv.runs.jobs import library_versions

from . import races, scaling
from .timing import Measurement

Benchmark = Callable[[torch.device, int], Measurement]

DEFAULT: dict[str, Benchmark] = {
    "meta-step": races.meta_step,
    "evaluation": races.evaluation,
    "encoder": races.encoder,
    "clustering": races.clustering,
    "diversity": races.diversity,
}
BENCHMARKS: dict[str, Benchmark] = DEFAULT | {
    "memory": scaling.memory,
    "scale": scaling.scale,
    "million": scaling.million,
}


def bench(names: Sequence[str] = (), rounds: int = 5, device: str = "auto") -> dict:
    """The hardware, the check against the plain loop on the CPU, and each benchmark's figures."""
    for name in names:
        if name not in BENCHMARKS:
            raise unknown("benchmark", name, BENCHMARKS)
    chosen = choose_device(device)
    prepare(chosen)
    with seeded(chosen, "bench"):
        gap = races.check_agreement(chosen)
        measured = [BENCHMARKS[name](chosen, rounds).summary() for name in names or DEFAULT]
    hardware = {"device": describe_device(chosen), "threads": torch.get_num_threads()}
    return hardware | {
        "versions": library_versions(),
        "rounds": rounds,
        "gradient_gap": gap,
        "benchmarks": measured,
    }
