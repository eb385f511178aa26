"""The work and memory of a method's training and testing, found on tensors that have no values."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...contract.method import Method
from ...contract.run import Run
from ...contract.training_data import TrainingData
from ...devices.meta import META, AsOnCuda, Meter
from ...devices.precision import Precision
from ...devices.shapes import KnownShapes
from ...devices.work import Work
from ...methods.partition_method import AdaptingMethod, PartitionMethod
from ...toolkit.maml.learners import AdaptationOptions, Learner
from ...toolkit.maml.training import META_TRAINING
from ...toolkit.maml.warm_start import WARM_START
from ...toolkit.training import Training

EPISODES_COUNTED = 8
LEARNERS_TRAININGS = WARM_START, META_TRAINING


@dataclass(frozen=True)
class TrainingCost:
    """What one `Training` takes."""

    name: str
    steps: int
    step: Work
    # Weights, optimiser, gradients and activations. The CUDA context and cuDNN's workspaces are not counted.
    peak_bytes: int
    weight_bytes: int
    checkpoint_bytes: int
    is_graphed: bool

    @property
    def work(self) -> Work:
        return self.step.times(self.steps)

    @property
    def is_learners(self) -> bool:
        """Whether it trains on the method's own partitions, so that no other method can share it."""
        return self.name in LEARNERS_TRAININGS


class Costs:
    """Counts for a device with `gpu_bytes` free whose encoders train in `precision`, and remembers."""

    def __init__(self, precision: Precision, gpu_bytes: int = 0) -> None:
        self._precision = precision
        self._gpu_bytes = gpu_bytes
        self._shapes = KnownShapes()
        self._trainings: dict[Hashable, TrainingCost] = {}
        self._episodes: dict[Hashable, Work] = {}
        # The first optimiser imports this, and in torch 2.6 that import fails on the meta device.
        import torch._dynamo  # noqa: F401

    def of_trainings(
        self, method: Method, data: TrainingData, ways: int, family: Hashable = None
    ) -> Iterator[TrainingCost]:
        """One for each of `method.trainings`, on `data` that is on the meta device.

        Methods of one `family`, such as ablations, are taken to train equal networks in the same way.
        """
        trainings = iter(method.trainings(data, Run(device=META, ways=ways)))
        while True:
            meter = Meter(self._shapes)
            with AsOnCuda(self._precision, meter), meter:
                with META:  # so that no weights are really made
                    training = next(trainings, None)
                if training is None:
                    return
                owner: Hashable = family or id(method), data.image_size
                if isinstance(method, PartitionMethod) and training.name in LEARNERS_TRAININGS:
                    owner = repr(method.learner_options(data))
                shapes = tuple(parameter.shape for parameter in training.parameters())
                key = owner, ways, training.name, training.schedule, shapes
                if key not in self._trainings:
                    self._trainings[key] = _cost(training.within(self._gpu_bytes), meter)
            yield self._trainings[key]

    def of_episode(self, method: Method, ways: int, shots: int, queries: int) -> Work | None:
        """The work of answering one episode, if the method does that by adapting the learner."""
        if type(method).predict is not AdaptingMethod.predict:
            return None
        fields = AdaptationOptions.__dataclass_fields__
        options = AdaptationOptions(**{name: getattr(method.options, name) for name in fields})
        key = repr(options), ways, shots, queries
        if key not in self._episodes:
            self._episodes[key] = _adaptation(options, ways, shots, queries, Meter(self._shapes))
        return self._episodes[key]


def _cost(training: Training, meter: Meter) -> TrainingCost:
    """Take a step, inside `meter`."""
    schedule, parameters = training.schedule, training.parameters()
    weight_bytes = sum(parameter.nbytes for parameter in parameters)
    # Kept until the step has been taken, since it counts towards the peak.
    state = torch.empty(_state_copies(training) * weight_bytes, dtype=torch.uint8, device=META)
    # The second micro-batch has the first one's gradients beside it. More would only take longer.
    taken = min(schedule.batch, 2 * (schedule.micro_batch or schedule.batch))
    if taken < schedule.batch:
        training = _with_batches_of(training, taken)
    meter.work = Work()
    replace(training, optimizer=_NoUpdate(parameters, {}), clip=None).step(0)
    # An update reads the gradients, and reads and writes the weights and the state.
    update = Work(bytes=weight_bytes + 2 * (weight_bytes + state.nbytes), calls=1)
    return TrainingCost(
        name=training.name,
        steps=schedule.steps,
        step=meter.work.times(schedule.batch / taken).plus(update),
        peak_bytes=meter.peak,
        weight_bytes=weight_bytes,
        checkpoint_bytes=weight_bytes + state.nbytes,
        is_graphed=training.is_graphed,
    )


class _NoUpdate(torch.optim.Optimizer):
    """Fused optimisers refuse the meta device, and the others are slow on it."""

    def step(self, closure: Any = None) -> Any:
        pass


def _state_copies(training: Training) -> int:
    """How many numbers the optimiser keeps for each weight: 2 for Adam. One parameter's update shows it."""
    for group in training.optimizer.param_groups:
        group["fused"] = False
    parameter = training.parameters()[0]
    parameter.grad = torch.empty_like(parameter)
    training.optimizer.step()
    state = training.optimizer.state.pop(parameter, {}).values()
    return sum(isinstance(value, Tensor) and value.shape == parameter.shape for value in state)


def _with_batches_of(training: Training, count: int) -> Training:
    def batch(step: int) -> tuple[Tensor, ...]:
        whole = training.batch(step)
        tensors = (whole,) if isinstance(whole, Tensor) else whole
        return tuple(tensor[:count] for tensor in tensors)

    return replace(training, batch=batch)


def _adaptation(options: AdaptationOptions, ways: int, shots: int, queries: int, meter: Meter) -> Work:
    learner = Learner(options, ways)
    image = 3, options.image_size, options.image_size
    with META:
        weights = learner.network.initial()
        support = torch.empty(EPISODES_COUNTED, ways * shots, *image)
        query = torch.empty(EPISODES_COUNTED, ways * queries, *image)
        labels = torch.empty(support.shape[:2], dtype=torch.long)
    with AsOnCuda("float32", meter), meter:
        learner.predict(weights, support, labels, query)
    return meter.work.times(1 / EPISODES_COUNTED)
