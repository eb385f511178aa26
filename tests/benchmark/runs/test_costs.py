"""The counts of work and GPU memory, and the promise that every `paper` preset fits a 16 GB card."""

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import fewdiv
from fewdiv.contract.stand_in import StandIn
from fewdiv.devices.meta import META, AsOnCuda, Meter
from fewdiv.devices.transfer import STEP_BYTES
from fewdiv.devices.work import CountWork
from fewdiv.methods.registry import find_method
from fewdiv.methods.submission import submission_folders
from fewdiv.runs.plan.costs import Costs
from fewdiv.runs.predict.prediction import EPISODES_AT_ONCE
from fewdiv.studies.speed.stand_ins import PAPER_FITS, SHAPES3D
from fewdiv.toolkit import AdaptationOptions, Learner, Schedule, Training, mixed_precision

MIB = 2**20
SMALL = StandIn("small", "curated", concepts=4, images=640, image_size=32)


def training_of(model, batch, run, **schedule):
    def loss(x):
        with mixed_precision(run.device):
            return model(x).sum()

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = Schedule(2, len(batch), 0.1, **schedule)
    return Training(
        name="it", model=model, optimizer=optimizer, schedule=schedule, batch=lambda _: batch, loss=loss
    )


def cost_of(layers, shape, precision="float32", **schedule):
    class Declared(fewdiv.Method):
        def trainings(self, data, run):
            yield training_of(nn.Sequential(*layers()), torch.empty(shape), run, **schedule)

    (cost,) = Costs(precision).of_trainings(Declared(), SMALL.noise(META), 2)
    return cost


def peak_mib(*arguments, **schedule):
    return cost_of(*arguments, **schedule).peak_bytes / MIB


@pytest.mark.parametrize("micro_batch", [None, 2, 3])
@pytest.mark.parametrize(
    ("layer", "shape", "each"),
    [
        (lambda: nn.Linear(5, 7), (5,), 2 * 5 * 7),
        (lambda: nn.Conv2d(4, 6, 3, padding=1), (4, 8, 8), 2 * 4 * 9 * 6 * 64),
        (lambda: nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), (4, 8, 8), 2 * 2 * 9 * 6 * 16),
        (lambda: nn.ConvTranspose2d(4, 6, 2, stride=2), (4, 8, 8), 2 * 4 * 6 * 4 * 64),
    ],
)
def test_operations_have_their_closed_form(layer, shape, each, micro_batch):
    """A first layer runs forward, and backward for its weight alone."""
    cost = cost_of(lambda: [layer()], (12, *shape), micro_batch=micro_batch)
    assert cost.step.float32_operations == 2 * 12 * each
    assert cost.work.operations == 2 * cost.step.operations
    assert cost_of(lambda: [layer()], (12, *shape), "bfloat16").step.bfloat16_operations == 2 * 12 * each


def test_attention_counts_as_its_plain_products_do():
    def attend(attention, device):
        inputs = [torch.zeros(2, 3, count, 8, device=device, requires_grad=True) for count in (5, 7, 7)]
        attention(*inputs).sum().backward()

    meter = Meter()
    with AsOnCuda("float32", meter), meter:
        attend(nn.functional.scaled_dot_product_attention, META)
    with FlopCounterMode(display=False) as plain:
        attend(lambda query, key, value: (query @ key.mT).softmax(-1) @ value, "cpu")
    assert meter.work.operations == plain.get_total_flops()


@pytest.mark.parametrize("name", ["dress", "ptft", "cactus-dc", "psco", "usl"])
def test_the_count_without_values_is_that_of_a_real_step(name):
    source = find_method(name)
    method = source.build(source.options("smoke"))
    counted = next(Costs("float32").of_trainings(method, SMALL.noise(META), 2)).step
    training = next(iter(method.trainings(SMALL.noise("cpu"), fewdiv.Run())))
    with CountWork() as real:
        training.step(0)
    assert counted.operations == pytest.approx(real.work.operations, rel=0.02)
    assert counted.bytes == pytest.approx(real.work.bytes, rel=0.5)


def test_weights_count_with_their_gradient_and_adams_two_moments():
    cost = cost_of(lambda: [nn.Linear(1024, 1024, bias=False) for _ in range(4)], (1, 1024))
    assert (cost.weight_bytes, cost.checkpoint_bytes) == (16 * MIB, 3 * 16 * MIB)
    assert cost.peak_bytes / MIB == pytest.approx(4 * 16, abs=0.1)


@pytest.mark.parametrize(
    ("precision", "micro_batch", "each"), [("float32", None, 4), ("bfloat16", None, 2), ("float32", 2**18, 1)]
)
def test_activations_count_by_precision_and_micro_batch(precision, micro_batch, each):
    def peak(depth):
        def layers():
            return [nn.Linear(1, 1) for _ in range(depth)]

        return peak_mib(layers, (2**20, 1), precision, micro_batch=micro_batch)

    assert peak(13) - peak(3) == pytest.approx(10 * each, abs=0.1)


# FDAE has the fewest concepts on Shapes3D, and no option makes a meta-step larger.
LARGEST = [fit for fit in PAPER_FITS if fit.stand_in != SHAPES3D and not fit.options]


@pytest.mark.parametrize("fit", LARGEST, ids=lambda fit: f"{fit.method} on {fit.stand_in.name}")
def test_a_paper_step_fits_16_gb(fit):
    """In float32, which needs more than bfloat16, and is all that a 16 GB card such as the T4 has."""
    source = find_method(fit.method)
    method = source.build(source.options("paper"))
    # The meta-step that follows an encoder is that of `random-partitions`.
    cost = next(Costs("float32").of_trainings(method, fit.stand_in.noise(META), 2))
    assert cost.is_learners == (fit.method == "random-partitions")
    assert 2**28 < cost.peak_bytes <= STEP_BYTES


def test_no_shipped_method_has_other_steps_than_those():
    measured = {find_method(fit.method).cls.trainings for fit in LARGEST} | {fewdiv.Method.trainings}
    measured.add(fewdiv.dress.DressLearner.trainings)  # the learner's, after those of a user's encoder
    # These add no steps of their own.
    measured |= {find_method(name).cls.trainings for name in ("fsda", "supervised-all", "dress-no-align")}
    assert [name for name in submission_folders() if find_method(name).cls.trainings not in measured] == []


def test_adapting_to_a_batch_of_test_episodes_fits_16_gb():
    learner = Learner(AdaptationOptions(), ways=2)
    memory = Meter()
    with AsOnCuda("float32", memory), memory, META:
        support, query = torch.empty(2, EPISODES_AT_ONCE, 10, 3, 84, 84)
        learner.predict(learner.network.initial(), support, torch.zeros(EPISODES_AT_ONCE, 10), query)
    assert 2**30 < memory.peak <= STEP_BYTES


@pytest.mark.parametrize(("learner", "graphed"), [("maml", True), ("ridge", False)])
def test_only_steps_that_run_in_a_graph_are_counted_as_such(learner, graphed):
    source = find_method("random-partitions")
    method = source.build(source.options("smoke", {"learner": learner}))
    *earlier, last = Costs("float32").of_trainings(method, SMALL.noise(META), 2)
    assert last.is_graphed == graphed and not any(each.is_graphed for each in earlier)
