"""A control with no meta-learning: ridge regression on the class token of a frozen DINOv2."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from fewdiv import FeatureMethod
from fewdiv.methods.feature_method import HeadOptions
from fewdiv.toolkit import Dino, DinoSize, UsesDino


@dataclass(kw_only=True)
class DinoRidgeOptions(HeadOptions):
    image_size: DinoSize = 224
    dino: Path | None = None  # a local copy of the model


class DinoRidge(FeatureMethod, UsesDino):
    Options = DinoRidgeOptions
    presets = {"smoke": {"image_size": 14}, "quick": {"image_size": 42, "penalty": 0.01}}

    @cached_property
    def encoder(self) -> Dino:
        return Dino(self.options.dino, self.device)

    def embed(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def state_dict(self) -> dict[str, Any]:
        """Nothing is learned, and the frozen weights are no part of a fit."""
        return {}
