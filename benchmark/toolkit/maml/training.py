"""Meta-training on episodes drawn from partitions of the training images."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ...contract.faults import memory_advice
from ...contract.options import Count, Rate, Steps
from ...devices.graphs import Graphed
from ...devices.transfer import to_device
from ...errors import RunError
from ...tasks.episodes import EpisodeKey, draw_episodes
from ...tasks.partitions import Partitions
from .learners import AdaptationOptions, Learner

if TYPE_CHECKING:
    from ...contract.run import Run
    from ...contract.training_data import TrainingData


@dataclass(kw_only=True)
class LearnerOptions(AdaptationOptions):
    """The defaults are the published settings."""

    meta_steps: Steps = 30_000
    meta_batch: Count = 8
    meta_lr: Rate = 0.001
    train_shots: Count = 5
    train_queries: Count = 5

    def learner_options(self) -> "LearnerOptions":
        """These fields alone, so that a subclass's other options do not enter the learner's cache key."""
        return LearnerOptions(**{f.name: getattr(self, f.name) for f in dataclasses.fields(LearnerOptions)})

    def training_key(self, ways: int, seed: int) -> EpisodeKey:
        return EpisodeKey("meta-training", 1, "train", ways, self.train_shots, self.train_queries, seed)


def meta_train(run: "Run", data: "TrainingData", partitions: Partitions, options: LearnerOptions) -> Tensor:
    """A stage: the network's flat parameters after meta-training."""
    learner, key = Learner(options, run.ways), options.training_key(run.ways, run.seed)
    flat = learner.network.initial().to(run.device)
    optimizer = torch.optim.Adam([flat], options.meta_lr, fused=True)
    # Not every CUDA solver can be captured in a graph.
    meta_gradient = learner.meta_gradient if options.learner == "ridge" else Graphed(learner.meta_gradient)
    with memory_advice("meta_batch", "image_size"):
        for step in run.loop("Meta-training", options.meta_steps, flat=flat, optimizer=optimizer):
            drawn = draw_episodes(
                partitions, key, range(step * options.meta_batch, (step + 1) * options.meta_batch)
            )
            images = data.images(np.concatenate([drawn.support, drawn.query], axis=1), options.image_size)
            support, query = images.split([drawn.support.shape[1], drawn.query.shape[1]], dim=1)
            labels, answers = (
                to_device(each, run.device) for each in (drawn.support_labels, drawn.query_labels)
            )
            flat.grad = meta_gradient(flat, support, labels, query, answers)
            optimizer.step()
    if not flat.isfinite().all():
        raise RunError("Meta-training diverged: the weights hold NaN. Lower meta_lr or inner_lr with --set.")
    return flat
