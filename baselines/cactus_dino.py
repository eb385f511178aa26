"""CACTUs on the class token of a frozen DINOv2."""

from dataclasses import dataclass

from torch import Tensor

from fewdiv import Run, TrainingData
from fewdiv.toolkit import DINO_PRESETS, DinoOptions, UsesDino, dino_features

from .cactus import Cactus, CactusOptions


@dataclass(kw_only=True)
class CactusDinoOptions(DinoOptions, CactusOptions):
    pass


class CactusDino(Cactus, UsesDino):
    Options = CactusDinoOptions
    presets = DINO_PRESETS

    def features(self, data: TrainingData, run: Run) -> Tensor:
        return dino_features(data, run, self.options)
