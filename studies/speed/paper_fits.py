"""The fits that measure the `paper` presets, on noise in the shape of the published data sets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

import torch

from fewdiv import Run, RunError
from fewdiv.contract.stand_in import StandIn
from fewdiv.dress import lsd
from fewdiv.methods.registry import find_method
from fewdiv.toolkit import Training

CELEBA = StandIn.of("celeba")


@dataclass(frozen=True)
class TrialFit:
    """A shipped method on a stand-in."""

    method: str
    stand_in: StandIn
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return " ".join([self.method, *(f"{name}={value}" for name, value in self.options.items())])

    def first_training(self, budget: str, device: torch.device) -> Training:
        source = find_method(self.method)
        method = source.build(source.options(budget, self.options), device)
        return first_training(partial(method.fit, self.stand_in.noise(device)), device)


def first_training(fit: Callable[[Run], object], device: torch.device | str = "cpu") -> Training:
    """Run `fit` up to its first training step, and hand over that training with no step taken."""

    def stop(training: Training, index: int) -> None:
        raise _Reached(training)

    try:
        with mock.patch.object(Training, "step", stop):
            fit(_UncachedRun(device=device))
    except _Reached as reached:
        return reached.args[0]
    raise RunError("the fit trains nothing")


class _Reached(Exception):
    """Ends a fit at its first training, which it carries."""


class _UncachedRun(Run):
    def stage(self, step: Any, *args: Any, **kwargs: Any) -> Any:
        return step(self, *args, **kwargs)

    def shared_stage(self, step: Any, *args: Any, **kwargs: Any) -> Any:
        if step is not lsd.encode_moments:
            return self.stage(step, *args, **kwargs)
        # What a step of LSD costs does not depend on the values of the VAE's moments, so it is not loaded.
        data, size, _ = args
        side = size // lsd.DOWNSCALE
        return torch.ones(1, device="cpu").expand(len(data), 2, lsd.LATENT_CHANNELS, side, side)

    def loop(self, name: str, steps: int, /, **parts: Any) -> Iterator[int]:
        return iter(range(steps))


# Every kind of training step that a `paper` preset has. The baselines' are largest on faces, and
# `random-partitions` stands for the meta-training of every method that has one.
PAPER_FITS = [
    TrialFit("random-partitions", CELEBA),
    TrialFit("random-partitions", CELEBA, {"precision": "bfloat16"}),
    TrialFit("dress", StandIn.of("shapes3d")),
    TrialFit("dress", StandIn.of("mpi3d")),
    TrialFit("dress", StandIn.of("causal3d")),
    TrialFit("dress", CELEBA),
    TrialFit("cactus-dc", CELEBA),
    *(TrialFit(name, data) for name in ("ptft", "psco") for data in (StandIn.of("shapes3d"), CELEBA)),
    TrialFit("meta-gmvae", CELEBA),
    TrialFit("usl", CELEBA),
]
