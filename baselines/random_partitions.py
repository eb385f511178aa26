"""A control: what meta-learning gains from tasks whose labels are noise."""

import torch
from torch import Tensor

from fewdiv import PartitionMethod, Run, TrainingData
from fewdiv.toolkit import LONG_LEARNER, capped_clusters

from .cactus import Cactus, CactusOptions


class RandomPartitions(PartitionMethod):
    """A control of fewdiv's own: the learner, meta-trained on labels drawn at random.

    It has as many partitions and classes as CACTUs. A method that does not beat it owes nothing to its tasks.
    """

    Options = CactusOptions
    presets = {**Cactus.presets, "long": LONG_LEARNER}

    def partition(self, data: TrainingData, run: Run) -> Tensor:
        classes = capped_clusters(self.options.clusters, len(data), run.ways)
        return torch.randint(classes, (self.options.partitions, len(data)), dtype=torch.int32)
