"""The estimate of GPU memory, and the promise that every `paper` preset fits a 16 GB card."""

import pytest
import torch
from torch import nn
from toy import make_toy

import fewdiv
from fewdiv.devices.meta import META, AsOnCuda, PeakMemory
from fewdiv.devices.transfer import STEP_BYTES
from fewdiv.methods.registry import find_method
from fewdiv.methods.submission import submission_folders
from fewdiv.runs.forecast import forecast
from fewdiv.runs.memory import step_bytes
from fewdiv.runs.planning import make_plan
from fewdiv.runs.prediction import EPISODES_AT_ONCE
from fewdiv.studies.speed.stand_ins import CAUSAL3D, CELEBA, MPI3D
from fewdiv.toolkit import AdaptationOptions, Learner, Schedule, Training, mixed_precision

MIB = 2**20


def training_of(model, batch, run, **schedule):
    def loss(x):
        with mixed_precision(run.device):
            return model(x).sum()

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = Schedule(2, len(batch), 0.1, **schedule)
    return Training(
        name="it", model=model, optimizer=optimizer, schedule=schedule, batch=lambda _: batch, loss=loss
    )


def peak_mib(layers, shape, precision="float32", **schedule):
    class Declared(fewdiv.Method):
        def trainings(self, data, run):
            yield training_of(nn.Sequential(*layers()), torch.empty(shape), run, **schedule)

    return step_bytes(Declared(), None, 2, precision)["it"] / MIB


def test_weights_count_with_their_gradient_and_adams_two_moments_and_its_scratch():
    assert peak_mib(lambda: [nn.Linear(1024, 1024, bias=False)], (1, 1024)) == pytest.approx(5 * 4, abs=0.1)


@pytest.mark.parametrize(
    ("precision", "micro_batch", "each"), [("float32", None, 4), ("bfloat16", None, 2), ("float32", 2**18, 1)]
)
def test_activations_count_by_precision_and_micro_batch(precision, micro_batch, each):
    def peak(depth):
        def layers():
            return [nn.Linear(1, 1) for _ in range(depth)]

        return peak_mib(layers, (2**20, 1), precision, micro_batch=micro_batch)

    assert peak(13) - peak(3) == pytest.approx(10 * each, abs=0.1)


def largest_step(name, stand_in, precision):
    source = find_method(name)
    return max(step_bytes(source.build(source.options("paper")), stand_in.noise(META), 2, precision).values())


# Each on the data that makes it largest, in float32, which is what a 16 GB card such as the T4 trains in.
PAPER_FITS = [
    ("dress", CAUSAL3D),
    ("dress", MPI3D),
    ("dress", CELEBA),
    ("cactus-dc", CELEBA),
    ("ptft", CELEBA),
    ("psco", CELEBA),
    ("meta-gmvae", CELEBA),
    ("usl", CELEBA),
    ("random-partitions", CELEBA),
]


@pytest.mark.parametrize(("name", "stand_in"), PAPER_FITS, ids=lambda each: getattr(each, "name", each))
def test_a_paper_step_fits_16_gb(name, stand_in):
    if (name, stand_in) == ("dress", CELEBA):
        pytest.importorskip("diffusers")
    assert 2**28 < largest_step(name, stand_in, "float32") <= STEP_BYTES


def test_no_shipped_method_has_other_steps_than_those():
    measured = {find_method(name).cls.trainings for name, _ in PAPER_FITS} | {fewdiv.Method.trainings}
    assert [name for name in submission_folders() if find_method(name).cls.trainings not in measured] == []


def test_adapting_to_a_batch_of_test_episodes_fits_16_gb():
    learner = Learner(AdaptationOptions(), ways=2)
    with AsOnCuda("float32"), PeakMemory() as memory, META:
        support, query = torch.empty(2, EPISODES_AT_ONCE, 10, 3, 84, 84)
        learner.predict(learner.network.initial(), support, torch.zeros(EPISODES_AT_ONCE, 10), query)
    assert 2**30 < memory.peak <= STEP_BYTES


class ReadsAValue(fewdiv.Method):
    def trainings(self, data, run):
        yield float(data.images([0]).sum())


def test_a_dry_run_has_the_estimate_where_there_can_be_one(capsys):
    make_toy()

    def estimate(method, budget, device_kind):
        (row,) = forecast(make_plan(method, "toy", budget=budget), device_kind)
        return row.gpu_bytes

    assert estimate("usl", "paper", "cpu") > 100 * estimate("usl", "smoke", "cuda") > 0
    assert estimate("usl", "smoke", "cpu") is None
    assert estimate("pixel-ridge", "paper", "cpu") is None
    assert estimate(ReadsAValue, "paper", "cpu") is None
    assert "ReadsAValue cannot be estimated" in capsys.readouterr().err
