"""Controls that leave out training, meta-learning or meaningful tasks, to show what each is worth."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fewdiv import FeatureMethod, HeadOptions, Method, PartitionMethod, Run, TrainingData
from fewdiv.toolkit import (
    AdaptationOptions,
    Dino,
    DinoSize,
    Engine,
    UsesDino,
    capped_clusters,
    encoder_precision,
)

from .cactus import Cactus, CactusOptions


class Fsda(Method):
    """Few-shot direct adaptation (Cui et al., 2025, arXiv 2503.09679).

    The four-block network is adapted to each episode from its random start, as MAML's would be.
    """

    Options = AdaptationOptions
    presets = {"smoke": {"image_size": 16}, "quick": {"image_size": 32}, "paper": {}}

    @property
    def transductive(self) -> bool:  # type: ignore[override]
        return self.options.norm == "batch"

    def fit(self, data: TrainingData, run: Run) -> None:
        self.weights = Engine(self.options, run.ways).network.initial()
        self.fitted_ways = run.ways

    def predict(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        return Engine(self.options, self.fitted_ways).predict(self.weights, support, labels, query)


class PixelRidge(FeatureMethod):
    """Ridge regression on raw pixels, solved in closed form as in R2-D2 (Bertinetto et al., 2019).

    Nothing is trained, so a method that does not beat it has learned nothing of use for the suite.
    """

    presets = {
        "smoke": {"image_size": 16},
        "quick": {"image_size": 32, "penalty": 0.01},
        "paper": {"image_size": 32, "penalty": 0.01},
    }

    def embed(self, images: Tensor) -> Tensor:
        return images.flatten(1)


@dataclass(kw_only=True)
class DinoRidgeOptions(HeadOptions):
    image_size: DinoSize = 224  # the side of the images that DINOv2 is given, a multiple of 14
    dino: Path | None = None  # a folder with a copy of the model; None takes it from the Hub


class DinoRidge(FeatureMethod, UsesDino):
    """Ridge regression on the class token of DINOv2 (Oquab et al., 2024, arXiv:2304.07193).

    Nothing is trained, so it shows what pretrained features give without meta-learning.
    """

    Options = DinoRidgeOptions
    presets = {"smoke": {"image_size": 14}, "quick": {"image_size": 42, "penalty": 0.01}}

    @property
    def precision(self) -> str:  # type: ignore[override]
        return encoder_precision(self.device)

    @cached_property
    def encoder(self) -> Dino:
        return Dino(self.options.dino, self.device)

    def embed(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def state_dict(self) -> dict[str, Any]:
        """Store nothing, since nothing is learned and the frozen weights are no part of a fit."""
        return {}


class RandomPartitions(PartitionMethod):
    """A control of fewdiv's own: the learner, meta-trained on labels drawn at random.

    It has as many partitions and classes as CACTUs. A method that does not beat it owes nothing to its tasks.
    """

    Options = CactusOptions
    presets = Cactus.presets

    def partition(self, data: TrainingData, run: Run) -> Tensor:
        classes = capped_clusters(self.options.clusters, len(data), run.ways)
        return torch.randint(classes, (self.options.partitions, len(data)), dtype=torch.int32)
