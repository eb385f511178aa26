"""The table of `paper` steps describes the trainings that the shipped methods really run."""

import importlib

import pytest
import torch

from fewdiv.devices import STEP_BYTES
from fewdiv.methods.registry import find_method
from fewdiv.runs.forecast import CARDS, cost_table, training_costs
from fewdiv.studies.speed.gpu import PAPER_FITS

# FDAE is largest on Causal3D, which the table is of.
FITS = [fit for fit in PAPER_FITS if fit.method != "dress" or fit.stand_in.name in ("causal3d", "celeba")]


def costs_of(fit):
    source = find_method(fit.method)
    method = source.build(source.options("paper"))
    return method.options, training_costs(method, fit.stand_in.kind)


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: f"{fit.title} on {fit.stand_in.name}")
def test_a_row_has_the_steps_and_the_size_of_its_training(fit):
    # In torch 2.6, an optimiser cannot import this on the meta device.
    importlib.import_module("torch._dynamo")
    # The encoders are too large to build for real, and partitions need real values.
    device = torch.device("cpu" if fit.method == "random-partitions" else "meta")
    with device:
        training = fit.first_training("paper", device)
    options, costs = costs_of(fit)
    (cost,) = (cost for cost in costs if cost.name == training.name)
    assert cost.step_count(options, fit.stand_in.images) == training.schedule.steps
    # A checkpoint has the weights, and SGD's momentum or Adam's two moments.
    copies = 2 if isinstance(training.optimizer, torch.optim.SGD) else 3
    weight_bytes = sum(parameter.nbytes for parameter in training.parameters())
    assert cost.checkpoint_bytes == pytest.approx(copies * weight_bytes, rel=0.01)


def test_every_row_has_every_device_fits_16_gb_and_can_be_renewed():
    timed_by_bench = [cost for fit in PAPER_FITS for cost in costs_of(fit)[1]]
    for cost in cost_table():
        assert set(cost.milliseconds) == {"cpu", *CARDS} >= set(cost.measured_on)
        assert cost.gib * 2**30 <= STEP_BYTES
        assert cost in timed_by_bench
