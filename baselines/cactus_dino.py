"""CACTUs on the class token of a frozen DINOv2."""

from dataclasses import dataclass

from torch import Tensor

from fewdiv import Run, TrainingData
from fewdiv.toolkit import DINO_PRESETS, DinoOptions, UsesDino, dino_features

from .cactus import Cactus, CactusOptions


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
