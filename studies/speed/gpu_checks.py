"""Does a GPU compute what the CPU does? Each check says what it found, or raises `RunError`."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fewdiv import Run, RunError
from fewdiv.cache.seeding import seeded
from fewdiv.contract.run import uncached
from fewdiv.devices.graphs import Graphed
from fewdiv.files import draft_folder
from fewdiv.methods.registry import find_method
from fewdiv.toolkit import Learner, train

from .paper_fits import TrialFit
from .races import WAYS, noise_episodes

CPU = torch.device("cpu")
# Rounding to bfloat16 or TF32 flips some ReLUs and pools, so gradients agree only roughly. A wrong
# kernel or a lost term gives a cosine far lower, or another length.
MIN_COSINE = 0.9
MAX_LENGTH_RATIO = 1.25
# As a share of how far the weights moved, or of the gradient's length.
MAX_GAP = 0.02
STEPS = 6
INTERRUPTED_STEP = 3


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().cpu().flatten() for tensor in tensors]).double()


class _DrawingOnCpu(TorchFunctionMode):
    """Takes random numbers from the CPU's generator, so that both devices get the same ones."""

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (torch.rand, torch.randn, torch.randint, torch.randperm) and kwargs.get("device"):
            return function(*args, **kwargs | {"device": CPU}).to(kwargs["device"])
        if function is torch.randn_like:
            return torch.randn(args[0].shape).to(args[0])
        if function is Tensor.uniform_:
            return args[0].copy_(torch.empty(args[0].shape).uniform_(*args[1:], **kwargs))
        if function is F.dropout:
            return args[0]
        return function(*args, **kwargs)


def _gradient(fit: TrialFit, budget: str, device: torch.device) -> Tensor:
    """Give the gradient of a first step, in the precision that `device` trains in."""
    with seeded(device, "gradient"):
        training = fit.first_training(budget, device)
        with _DrawingOnCpu():
            for parameter in training.parameters():
                # Layers that start at zero would hide all the layers before them.
                parameter.detach().add_(torch.randn_like(parameter), alpha=0.02)
            training.step(0)
    return _joined([parameter.grad for parameter in training.parameters() if parameter.grad is not None])


def check_gradient(fit: TrialFit, budget: str, device: torch.device) -> str:
    """Check that a step's gradient is the CPU's, from the same weights, images and random numbers."""
    found = _gradient(fit, budget, device)
    in_float32 = {name: value for name, value in fit.options.items() if name != "precision"}
    expected = _gradient(replace(fit, options=in_float32), budget, CPU)
    cosine = float(F.cosine_similarity(found, expected, dim=0, eps=1e-30))
    ratio = float(found.norm() / expected.norm())
    finding = f"cosine {cosine:.4f}, length {ratio:.3f} of the CPU's"
    if not (cosine >= MIN_COSINE and 1 / MAX_LENGTH_RATIO <= ratio <= MAX_LENGTH_RATIO):
        raise RunError(finding)
    return finding


def check_graph(budget: str, device: torch.device) -> str:
    """Check that the meta-step is captured, and that its replay gives what a plain call does."""
    # One inner step captures every kind of operation, and does not magnify rounding as five do.
    options = find_method("random-partitions").options(budget, {"inner_steps": 1})
    learner = Learner(options, WAYS)
    graphed = Graphed(learner.meta_gradient)
    for _ in range(2):
        flat = learner.network.initial().to(device)
        episodes = noise_episodes(options.meta_batch, options.image_size, device)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "CUDA graph capture failed")
            found = graphed(flat, *episodes).cpu()
    expected = learner.meta_gradient(flat, *episodes).cpu()
    gap = float((found - expected).norm() / expected.norm())
    return _within_gap(gap, f"a replay is {gap:.1e} of its length off a plain call")


def check_resuming(fit: TrialFit, device: torch.device) -> str:
    """Check that an interrupted training goes on from its checkpoint, and ends where a whole one does."""
    steps_run: list[int] = []

    def trained(folder: Path, steps: int = STEPS, interrupted: int | None = None) -> Tensor:
        def stage() -> Tensor:
            training = fit.first_training("smoke", device)

            def batch(step: int) -> Any:
                if step == interrupted:
                    raise InterruptedError
                steps_run.append(step)
                return training.batch(step)

            train(run, replace(training, batch=batch, schedule=replace(training.schedule, steps=steps)))
            return _joined(training.parameters())

        run = Run(device=device, cache=folder)
        return uncached(run, "resuming", "check", stage).value

    with draft_folder() as home, mock.patch.dict(os.environ, FEWDIV_CHECKPOINT_SECONDS="0"):
        start = trained(Path(home, "start"), steps=0)
        whole = trained(Path(home, "whole"))
        try:
            trained(Path(home, "resumed"), interrupted=INTERRUPTED_STEP)
        except InterruptedError:
            steps_run.clear()
        resumed = trained(Path(home, "resumed"))
    if steps_run != list(range(INTERRUPTED_STEP, STEPS)):
        raise RunError(f"it did not go on at step {INTERRUPTED_STEP}")
    gap = float((resumed - whole).norm() / (whole - start).norm())
    return _within_gap(gap, f"it ends {gap:.1e} of its way off a whole run")


def _within_gap(gap: float, finding: str) -> str:
    if not gap <= MAX_GAP:
        raise RunError(finding)
    return finding
