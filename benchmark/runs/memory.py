"""The GPU memory that a method's training steps need, found without a GPU."""

from ..contract.method import Method
from ..contract.run import Run
from ..contract.training_data import TrainingData
from ..devices.meta import META, AsOnCuda, PeakMemory
from ..devices.precision import Precision


def step_bytes(method: Method, data: TrainingData, ways: int, precision: Precision) -> dict[str, int]:
    """The peak of each of `method.trainings`, by name: weights, optimiser, gradients and activations.

    `data` is on the meta device, and `precision` is that of the GPU's `mixed_precision`. The CUDA context
    and cuDNN's workspaces are not counted.
    """
    peaks: dict[str, int] = {}
    trainings = iter(method.trainings(data, Run(device=META, ways=ways)))
    while True:
        with AsOnCuda(precision), PeakMemory() as memory:
            with META:  # so that no weights are really made
                training = next(trainings, None)
            if training is None:
                return peaks
            for group in training.optimizer.param_groups:
                # Fused optimisers refuse the meta device. These kernels need a little more memory.
                group.update(fused=False, foreach=True)
            # The optimiser has no state before the second step.
            training.step(0)
            training.step(1)
        peaks[training.name] = memory.peak
