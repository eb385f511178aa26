"""DRESS: meta-learning on clusters of each dimension of a disentangled encoder."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fewdiv import PartitionMethod, Run, TrainingData

from . import stages
from .alignment import ALIGNMENT_IMAGES, reorder, slot_order, typical_masks
from .lsd import SlotEncoder
from .options import DressOptions
from .vae import VAE

INSPECTED_IMAGES = 8


class Dress(PartitionMethod):
    Options = DressOptions
    presets = {
        "smoke": {"encoder_size": "tiny", "clusters": 8},
        "quick": {"encoder_size": "small", "clusters": 50},
    }
    aligned = True

    def fit(self, data: TrainingData, run: Run) -> None:
        super().fit(data, run)
        self.used_vae = self.options.uses_slots(data) and self.options.recipe(data).latent

    @property
    def external_data(self) -> list[str]:  # type: ignore[override]
        return [f"{VAE} (frozen; gives LSD's denoising targets)"] if getattr(self, "used_vae", False) else []

    def partition(self, data: TrainingData, run: Run) -> Tensor:
        return stages.partitions(data, run, self.options, self.aligned)

    def inspect(self, data: TrainingData, run: Run) -> dict[str, Tensor]:
        return super().inspect(data, run) | {"masks": self._masks(data, run)}

    def _masks(self, data: TrainingData, run: Run) -> Tensor:
        """One image a row: the image, then what each concept's mask lets through."""
        model = stages.encoder(data, run, self.options)
        if isinstance(model, SlotEncoder):
            batches = data.images(slice(ALIGNMENT_IMAGES), model.recipe.image_size).split(INSPECTED_IMAGES)
            every = torch.cat([model(batch)[1] for batch in batches])
            masks = every[:INSPECTED_IMAGES]
            if self.aligned:
                masks = reorder(masks, slot_order(masks, typical_masks(every)))
        else:
            masks = model.masks(model(data.images(slice(INSPECTED_IMAGES), model.recipe.image_size)))
        images = data.images(slice(INSPECTED_IMAGES)).unsqueeze(1)
        masks = F.interpolate(masks, data.image_size, mode="bilinear")
        # Scaled to each image's strongest mask, so that soft masks can be seen.
        masks = masks / masks.amax((1, 2, 3), keepdim=True)
        return torch.cat([images, masks.unsqueeze(2) * (0.2 + 0.8 * images)], dim=1)
