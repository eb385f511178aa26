"""Trials that tell whether a shipped method still behaves as its declared revision.

A trial fits the method on 640 drawn images, with every loop cut to three steps, and scores six episodes.
It runs in float64, where no processor's rounding is large enough to tip a cluster or a ReLU.

`python tests/revision_trials.py NAME` records the trials of a new method, or of a new revision.
"""

import itertools
import json
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import fewdiv
from fewdiv.contract.options import plain_options
from fewdiv.counter import draws
from fewdiv.methods.registry import find_method
from fewdiv.runs.check import SampleStore, sample_episodes
from fewdiv.runs.fitting import Setup, fit_method
from fewdiv.runs.prediction import predict_episodes
from fewdiv.runs.settings import RunSettings

RECORDS = Path(__file__).parent / "submissions" / "revisions"
EPISODES, LOOP_STEPS, SIDE = 6, 3, 64
# The root mean square change that is put down to rounding, as a share of the margins' own.
TOLERANCE = 0.001

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
_CASTS = (Tensor.half, Tensor.bfloat16, Tensor.float)
# Their results decide among values, in torch or in Python.
_DECIDING = (Tensor.argmax, Tensor.argmin, torch.argmax, torch.argmin, Tensor.__float__)
# As a share of a matrix: far above rounding, and far below what a trial tolerates.
NUDGE = 1e-9


class InFloat64(TorchFunctionMode):
    """Widens every number that torch is given."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in _CASTS:
            func = Tensor.double
        if func in _DECIDING and args and args[0].is_floating_point():
            # Equal values differ in their last bits, by the processor. Rounded, they tie, and the first wins.
            return func(args[0].float(), *args[1:], **(kwargs or {}))
        # A tensor that is changed in place, or asked for an attribute, must stay the same tensor.
        kept = 1 if getattr(func, "__name__", "").endswith("_") else 0
        wide_kwargs = {name: _widened(value) for name, value in (kwargs or {}).items()}
        if func is torch.linalg.eigh:
            func = _settled_eigh
        return func(*args[:kept], *_widened(args[kept:]), **wide_kwargs)


def _settled_eigh(matrix, *args, **kwargs):
    """Rounding chooses eigenvectors' signs, and the basis of equal eigenvalues. Here one direction does."""
    direction = torch.arange(1, matrix.shape[-1] + 1, dtype=matrix.dtype).sqrt().sin()
    size = matrix.abs().amax((-2, -1), keepdim=True)
    values, vectors = found = torch.linalg.eigh(matrix + NUDGE * size * direction.diag(), *args, **kwargs)
    signs = torch.where(direction @ vectors < 0, -1, 1)
    return type(found)((values, vectors * signs.unsqueeze(-2)))


def _widened(value):
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    if isinstance(value, Tensor) and value.dtype in _NARROW:
        return value.double()
    return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW else value


@cache
def _drawn():
    """Rooms of rectangles, in whole numbers so that every processor draws the same. Noise breaks all ties."""
    values = SampleStore("curated").labels.values
    colours = draws(5 * 3, "sample colours").reshape(5, 3) % 192
    images = np.empty((len(values), SIDE, SIDE, 3), np.uint8)
    for image, (floor, wall, hue, scale, shape, orientation) in zip(images, values.tolist(), strict=True):
        image[:] = colours[floor]
        image[: 24 + 8 * orientation] = colours[wall] // 2
        height, width = 10 + 6 * scale, (10 + 6 * scale) // (1 + shape)
        image[36 - height : 36 + height, 32 - width : 32 + width] = 191 - colours[hue]
    return images + np.random.RandomState(0).randint(64, size=images.shape, dtype=np.uint8)


def run_trial(name, budget, kind):
    """The steps that each loop asked for, and each query's score of class 1 less that of class 0."""
    loops, loop = [], fewdiv.Run.loop

    def short_loop(run, title, steps, /, **parts):
        loops.append(steps)
        return itertools.islice(loop(run, title, steps, **parts), LOOP_STEPS)

    source = replace(find_method(name), set_on_import={"dtype": torch.float64})
    store, episodes = SampleStore(kind), sample_episodes(0, EPISODES)
    store._images = _drawn()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(fewdiv.Run, "loop", short_loop),
        # The shipped results are of data sets with thousands of images.
        mock.patch("fewdiv.methods.partition_method.FEW_IMAGES", 0),
        InFloat64(),
    ):
        settings = RunSettings.parse(budget=budget, device="cpu", cache=folder)
        setup = Setup(source, store, episodes.suite, settings, ways=2, seed=0)
        found = predict_episodes(fit_method(setup), store, episodes, "Trying")
    margins = np.nan_to_num(found.scores[..., 1] - found.scores[..., 0], posinf=1e9, neginf=-1e9)
    assert (found.classes == (margins > 0)).all()
    return {"loops": loops, "margins": [float(f"{margin:.5g}") for margin in margins.ravel()]}


def agree(found, expected):
    margins = np.array([found["margins"], expected["margins"]])
    change = np.linalg.norm(margins[0] - margins[1])
    return found["loops"] == expected["loops"] and change <= TOLERANCE * np.linalg.norm(margins[1])


def load_record(name):
    """The revision, its presets, and its trials by their budget and kind of data."""
    record = json.loads((RECORDS / f"{name}.json").read_text())
    return record.pop("revision"), record.pop("presets"), record


def record(name):
    source = find_method(name)
    if (RECORDS / f"{name}.json").exists() and load_record(name)[0] == source.revision:
        sys.exit(f"Revision {source.revision} of {name} is recorded already. Raise `revision` first.")
    budgets = [
        each for each in ("smoke", "quick", "long", "paper") if each != "long" or source.has_preset(each)
    ]
    presets = {budget: plain_options(source.options(budget)) for budget in budgets}
    fields = {"revision": source.revision, "presets": presets}
    # A pretrained model is too slow in float64 at any size but the smallest, as are `paper`'s networks.
    is_pretrained = source.build(source.options("smoke")).external_data
    for budget, kind in itertools.product(["smoke"] if is_pretrained else budgets[:-1], ["curated", "faces"]):
        try:
            trial = run_trial(name, budget, kind)
        except fewdiv.NotApplicable:
            continue
        if trial not in fields.values():
            fields[f"{budget} {kind}"] = trial
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items()]
    (RECORDS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(sys.argv[1])
