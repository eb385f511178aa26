"""Meta-training on episodes drawn from partitions of the training images."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ...contract.options import Count, Rate, Steps
from ...devices import Graphed, Precision, available_precision, to_device
from ...tasks.episodes import EpisodeKey, draw_episodes
from ...tasks.partitions import Partitions
from ..training import Schedule, Training, train
from .learners import AdaptationOptions, Learner
from .warm_start import warm_start

if TYPE_CHECKING:
    from ...contract.run import Run
    from ...contract.training_data import TrainingData

# What the shipped methods that have a `long` preset change from `quick`. They share it, to be comparable.
LONG_LEARNER = {"warm_start_steps": 1500, "meta_steps": 100}


@dataclass(kw_only=True)
class LearnerOptions(AdaptationOptions):
    """The options of adaptation and meta-training, whose defaults are the published settings.

    Example:
        >>> @dataclass(kw_only=True)
        ... class MyOptions(LearnerOptions):
        ...     clusters: int = 50
    """

    meta_steps: Steps = 30_000  # The steps of meta-training.
    meta_batch: Count = 8  # The tasks of each of those steps.
    meta_lr: Rate = 0.001  # Adam's learning rate in meta-training.
    train_shots: Count = 5  # The support images of each class in a training task.
    train_queries: Count = 5  # The query images of each class in a training task.
    # The format of meta-training's convolutions. A device without bfloat16 uses float32.
    precision: Precision = "float32"
    # The steps, before meta-training, in which the network learns to classify all partitions at once.
    warm_start_steps: Steps = 0
    warm_start_batch: Annotated[int, Field(ge=2)] = 80  # The images of each of those steps.
    warm_start_lr: Rate = 0.01  # Adam's learning rate in them, at the start of its cosine decay.

    def learner_options(self) -> "LearnerOptions":
        """Copy these fields alone, so that a subclass's others do not enter the learner's cache key."""
        names = [field.name for field in dataclasses.fields(LearnerOptions)]
        return LearnerOptions(**{name: getattr(self, name) for name in names})

    def warm_start_settings(self) -> tuple[int, int, Schedule]:
        """All that a warm start depends on: the size of the images, the width, and its schedule."""
        schedule = Schedule(self.warm_start_steps, self.warm_start_batch, self.warm_start_lr, cosine=True)
        return self.image_size, self.width, schedule

    def training_key(self, ways: int, seed: int) -> EpisodeKey:
        """What decides the training tasks that are drawn from some partitions."""
        return EpisodeKey("meta-training", 1, "train", ways, self.train_shots, self.train_queries, seed)


def meta_train(run: "Run", data: "TrainingData", partitions: Partitions, options: LearnerOptions) -> Tensor:
    """A stage: the network's flat parameters after meta-training. `PartitionMethod` calls it for you.

    Args:
        run: The stage's own.
        data: The training images.
        partitions: What the tasks are drawn from, as `PartitionMethod.usable_partitions` gives them.
        options: The learner's settings.

    Example:
        >>> def fit(self, data, run):
        ...     partitions = self.usable_partitions(data, run)
        ...     self.weights = run.stage(meta_train, data, partitions, self.options.learner_options())
    """
    body = None
    if options.warm_start_steps:
        body = run.stage(warm_start, data, partitions, *options.warm_start_settings())
    learner = Learner(options, run.ways, available_precision(options.precision, run.device))
    key = options.training_key(run.ways, run.seed)
    start = learner.network.initial() if body is None else learner.network.with_zero_head(body)
    flat = start.to(run.device).requires_grad_()
    is_graphed = options.learner != "ridge"  # not every CUDA solver can be captured in a graph
    meta_gradient = Graphed(learner.meta_gradient) if is_graphed else learner.meta_gradient

    def tasks(step: int) -> tuple[Tensor, ...]:
        first = step * options.meta_batch
        drawn = draw_episodes(partitions, key, range(first, first + options.meta_batch))
        images = data.images(np.concatenate([drawn.support, drawn.query], axis=1), options.image_size)
        support, query = images.split([drawn.support.shape[1], drawn.query.shape[1]], dim=1)
        labels = to_device(drawn.support_labels, run.device)
        query_labels = to_device(drawn.query_labels, run.device)
        return support, labels, query, query_labels

    def surrogate_loss(*episodes: Tensor) -> Tensor:
        # The learner differentiates by hand. This product hands its gradient to autograd.
        return flat @ meta_gradient(flat.detach(), *episodes)

    training = Training(
        name="Meta-training",
        model=flat,
        optimizer=torch.optim.Adam([flat], fused=True),
        schedule=Schedule(options.meta_steps, options.meta_batch, options.meta_lr),
        batch=tasks,
        loss=surrogate_loss,
        memory_options=("meta_batch", "image_size"),
        divergence_advice="Lower meta_lr or inner_lr with --set.",
    )
    train(run, training)
    return flat.detach()
