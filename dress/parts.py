"""The part encoder: slots for aligned faces, small enough to train in seconds.

Slots compete for the cells of a folded face, and are trained to give back those cells' patch features.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv import Run, TrainingData
from fewdiv.toolkit import Schedule, Training, encode_all, train

from .patch_features import CELLS, COLUMNS, ROWS, PatchFeatures

# Keys start small beside the slots' queries, so that at first each slot takes a share of every cell.
KEY_SCALE = 0.3
AREA_FLOOR = 1e-3


@dataclass(frozen=True)
class PartsRecipe:
    image_size: int
    images: int  # how many of the training images it learns from
    filters: int
    feature_length: int  # of a cell
    slot_width: int
    schedule: Schedule
    concepts: int = 12


SMALL = PartsRecipe(
    image_size=32,
    images=8000,
    filters=48,
    feature_length=32,
    slot_width=32,
    schedule=Schedule(steps=1000, batch=64, rate=0.01, cosine=True, warm_up=30),
)
TINY = replace(
    SMALL,
    image_size=16,
    images=256,
    filters=4,
    feature_length=8,
    schedule=Schedule(steps=4, batch=16, rate=0.01),
)
RECIPES: dict[str, PartsRecipe] = {"tiny": TINY, "small": SMALL}


class PartEncoder(nn.Module):
    """Encodes an image as slots: each has a learned query, and each cell its own linear map into them.

    The decoder is the transpose of those maps. So slots are about as far apart as the features that they
    stand for, which is what k-means needs.
    """

    def __init__(self, recipe: PartsRecipe) -> None:
        super().__init__()
        self.recipe = recipe
        length, width = recipe.feature_length, recipe.slot_width
        self.features = PatchFeatures(recipe.filters, length)
        self.cell_maps = nn.Parameter(torch.randn(CELLS, length, width) / math.sqrt(length))
        self.cell_keys = nn.Parameter(KEY_SCALE * torch.randn(CELLS, width))
        self.content_key = nn.Linear(length, width, bias=False)
        self.queries = nn.Parameter(torch.randn(recipe.concepts, width))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Encode images in [0, 1] as slots [B, concepts, width] and masks [B, concepts, ROWS, ROWS]."""
        slots, masks = self.attend(self.features(images))
        left_masks = masks.unflatten(2, (ROWS, COLUMNS))
        return slots, torch.cat([left_masks, left_masks.flip(-1)], dim=-1)

    def attend(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Pool features [B, CELLS, length] into slots [B, concepts, width] by masks [B, concepts, CELLS]."""
        keys = self.cell_keys + KEY_SCALE * self.content_key(features)
        logits = self.queries @ keys.mT / math.sqrt(self.recipe.slot_width)
        masks = logits.softmax(1)
        values = torch.einsum("bcl,clw->bcw", features, self.cell_maps)
        return _weights(masks) @ values, masks

    def loss(self, features: Tensor) -> Tensor:
        slots, masks = self.attend(features)
        values = _weights(masks).mT @ slots
        decoded = torch.einsum("bcw,clw->bcl", values, self.cell_maps)
        return F.mse_loss(decoded, features)


def _weights(masks: Tensor) -> Tensor:
    """Masks scaled so that a sharp one has unit length, and a slot's size does not grow with its area."""
    areas = masks.sum(-1, keepdim=True)
    return masks * (areas + AREA_FLOOR).rsqrt()


def train_parts(run: Run, data: TrainingData, recipe: PartsRecipe) -> dict[str, Tensor]:
    """A stage: the weights of a `PartEncoder`."""
    model = PartEncoder(recipe).to(run.device)
    images = encode_all(lambda batch: batch, data, recipe.image_size, limit=recipe.images)
    features = model.features.fit(images.to(run.device))

    def batch(step: int) -> Tensor:
        return features[torch.randint(len(features), (recipe.schedule.batch,), device=features.device)]

    training = Training(
        name="Training the part encoder",
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), fused=True),
        schedule=recipe.schedule,
        batch=batch,
        loss=model.loss,
        divergence_advice="Try a larger encoder_batch.",
    )
    train(run, training)
    return model.state_dict()
