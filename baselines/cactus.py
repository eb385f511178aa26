"""CACTUs (Hsu et al., 2019): meta-learning on k-means clusters of randomly rescaled features."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor

from fewdiv import PartitionMethod, Run, TrainingData
from fewdiv.toolkit import (
    DINO_PRESETS,
    Count,
    DinoOptions,
    LearnerOptions,
    UsesDino,
    capped_clusters,
    dino_features,
    pad_labels,
    rescaled_partitions,
)


@dataclass(kw_only=True)
class CactusOptions(LearnerOptions):
    """The options of CACTUs, whose defaults are the published settings."""

    partitions: Count = 50  # How many partitions the training tasks are drawn from.
    # The classes of each partition, but at most one for 40 images.
    clusters: Annotated[int, Field(ge=2)] = 300


class Cactus(PartitionMethod):
    """CACTUs (Hsu et al., 2019, arXiv 1810.02334), on the `features` of a subclass.

    Each partition is a k-means of the features after a fresh random scaling of each of them.
    """

    Options = CactusOptions
    presets = {
        "smoke": {"partitions": 3, "clusters": 8},
        "quick": {"partitions": 12, "clusters": 20},
    }

    def features(self, data: TrainingData, run: Run) -> Tensor:
        """Give the features [images, length] to cluster, of all the images or of the first ones."""
        raise NotImplementedError

    def partition(self, data: TrainingData, run: Run) -> Tensor:
        features = self.features(data, run)
        clusters = capped_clusters(self.options.clusters, len(features), run.ways)
        labels = run.stage(cluster_features, features, self.options.partitions, clusters)
        return pad_labels(labels, len(data))


def cluster_features(run: Run, features: Tensor, partitions: int, clusters: int) -> Tensor:
    """A stage that clusters the features many times over, and gives labels [partitions, images]."""
    return rescaled_partitions(features.to(run.device), partitions, clusters)


@dataclass(kw_only=True)
class CactusDinoOptions(DinoOptions, CactusOptions):
    """The options of CACTUs, and those that say how DINOv2 encodes the training images."""


class CactusDino(Cactus, UsesDino):
    """CACTUs (Hsu et al., 2019, arXiv:1810.02334) on DINOv2's class token (Oquab et al., 2024).

    k-means partitions the training images' frozen features, and MAML meta-trains on those partitions.
    """

    Options = CactusDinoOptions
    presets = DINO_PRESETS

    def features(self, data: TrainingData, run: Run) -> Tensor:
        return dino_features(data, run, self.options)
