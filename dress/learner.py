"""What DRESS shares with its variants: the learner, and the declarations of an encoder from elsewhere."""

from collections.abc import Sequence
from typing import Any

import torch

from fewdiv import PartitionMethod, TrainingData
from fewdiv.toolkit import LONG_LEARNER, LearnerOptions

from .options import DressLearnerOptions


class DressLearner(PartitionMethod):
    """DRESS's learner and budgets, for partitions of your own. Write `partition`.

    Example:
        >>> class Brightness(DressLearner):
        ...     def partition(self, data, run):
        ...         return [(10 * data.images(slice(None), 8).mean((1, 2, 3))).long()]
    """

    Options = DressLearnerOptions
    presets = {
        "smoke": {"encoder_budget": "smoke"},
        "quick": {"encoder_budget": "quick", "face_warm_start_steps": 400},
        "long": LONG_LEARNER,
    }
    encoder_data: Sequence[str] = ()  # the external data of a user's encoder

    def __init__(self, options: Any = None, device: torch.device | str = "cpu") -> None:
        super().__init__(options, device)
        # What the encoder learned from, the whole method has learned from.
        if encoder := self.options.own_encoder(device):
            self.supervised = self.supervised or encoder.supervised
            self.fitted_elsewhere = self.fitted_elsewhere or encoder.fitted_elsewhere
            self.label_free_elsewhere = encoder.label_free_elsewhere
            self.encoder_data = encoder.external_data

    def learner_options(self, data: TrainingData) -> LearnerOptions:
        return self.options.learner_options_on(data)
