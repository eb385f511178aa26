"""DRESS: meta-learning on clusters of each dimension of a disentangled encoder."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fewdiv import Run, TrainingData

from . import own_encoder, stages
from .alignment import ALIGNMENT_IMAGES, reorder, slot_order, typical_masks
from .fdae import FdaeEncoder
from .learner import DressLearner
from .lsd import LsdRecipe
from .options import DressOptions, is_own
from .vae import VAE

INSPECTED_IMAGES = 8
# How much of a pixel's brightness `inspect` adds as grey, so that a mask shows over black too.
GREY = 0.2


class Dress(DressLearner):
    """DRESS (Cui et al., 2025, arXiv 2503.09679): meta-learning on tasks from a disentangled encoder.

    An encoder learns, without labels, to describe an image by several latent dimensions. Slots are
    aligned, so that each dimension covers the same region in every image. Each dimension is then
    clustered by itself, and MAML trains on tasks whose classes are the clusters of one dimension.

    Example:
        >>> results = fewdiv.evaluate("dress", "room-object", options={"clusters": 100})  # doctest: +SKIP
    """

    Options = DressOptions
    presets = {
        "smoke": {"encoder_size": "tiny", "clusters": 8},
        "quick": {"encoder_size": "small", "clusters": 50},
    }
    aligned = True
    used_vae = False

    def fit(self, data: TrainingData, run: Run) -> None:
        super().fit(data, run)
        if not is_own(self.options.encoder):
            recipe = self.options.recipe(data)
            self.used_vae = isinstance(recipe, LsdRecipe) and recipe.latent

    @property
    def external_data(self) -> Sequence[str]:  # type: ignore[override]
        if self.used_vae:
            return [f"{VAE} (frozen; gives LSD's denoising targets)"]
        return self.encoder_data

    def partition(self, data: TrainingData, run: Run) -> Tensor:
        return stages.partitions(data, run, self.options, self.aligned)

    def inspect_codes(self, data: TrainingData, run: Run) -> Tensor | None:
        """Give the codes behind the partitions that `run` has made, if they came from an encoder."""
        options = stages.used_options.get(run)
        return stages.codes(data, run, options, self.aligned) if options else None

    def inspect(self, data: TrainingData, run: Run) -> dict[str, Tensor]:
        """The training tasks, and one image a row beside what each concept's mask lets through."""
        pictures = super().inspect(data, run)
        masks = self._masks(data, run)
        if masks is None:
            return pictures
        images = data.images(slice(INSPECTED_IMAGES)).unsqueeze(1)
        masks = F.interpolate(masks.to(run.device), data.image_size, mode="bilinear")
        # Scaled to each image's strongest mask, so that soft masks can be seen.
        masks = masks / masks.amax((1, 2, 3), keepdim=True)
        masked = masks.unsqueeze(2) * (GREY + (1 - GREY) * images)
        return pictures | {"masks": torch.cat([images, masked], dim=1)}

    def _masks(self, data: TrainingData, run: Run) -> Tensor | None:
        """Give the masks [INSPECTED_IMAGES, concepts, H, W] of the encoder that `run` has used, if any."""
        options = stages.used_options.get(run)
        if options is None:
            return None
        if own := options.own_encoder(run.device):
            encoded = run.stage(own_encoder.encode, data, own)
            if "masks" not in encoded:
                return None
            masks, order = encoded["masks"][:INSPECTED_IMAGES], encoded["order"][:INSPECTED_IMAGES]
            return reorder(masks, order) if self.aligned else masks

        model = stages.encoder(data, run, options)
        size = model.recipe.image_size
        if isinstance(model, FdaeEncoder):
            return model.masks(model(data.images(slice(INSPECTED_IMAGES), size)))
        batches = data.images(slice(ALIGNMENT_IMAGES), size).split(INSPECTED_IMAGES)
        all_masks = torch.cat([masks for _, masks in map(model, batches)])
        masks = all_masks[:INSPECTED_IMAGES]
        if self.aligned:
            masks = reorder(masks, slot_order(masks, typical_masks(all_masks)))
        return masks
