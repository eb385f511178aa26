"""DRESS's encoders behind one interface, and the alignment of their slots.

Slots come in any order. Alignment gives each position the same region in every image.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from fewdiv import InputError, Run, TrainingData
from fewdiv.toolkit import encode_all, kmeans, memory_advice, mixed_precision, pca, track

from .fdae import FdaeEncoder, train_fdae
from .fdae_maps import MapFdaeEncoder, train_map_fdae
from .lsd import SlotEncoder, train_lsd
from .options import Recipe, is_own
from .parts import PartEncoder, train_parts

PCA_SAMPLE = 50_000
ENCODED_AT_ONCE = 256
OWN_ENCODED_AT_ONCE = 64
MAX_DIMENSIONS = 2048
ALIGNMENT_IMAGES = 512
INSPECTED_IMAGES = 8

Weights = dict[str, Tensor]
# Every image's `codes` [images, dimensions, length], and the first images' `masks` if the encoder has any.
# Slots come with the `order` and the `mask_order` that align those.
Encoded = dict[str, Tensor]


class Encoder:
    """One of DRESS's encoders on some data. Its work is done in stages, so it is done once."""

    module: Callable[[Any], nn.Module]  # makes its network from a recipe
    has_slots = False

    def __init__(self, data: TrainingData, options: Any) -> None:
        self.data, self.options = data, options

    @property
    def recipe(self) -> Any:
        return self.options.recipe(self.data)

    def train(self, run: Run) -> Weights:
        """Train the network, and give its weights."""
        raise NotImplementedError

    def network(self, run: Run) -> nn.Module:
        return loaded(run, self.module, self.recipe, self.train(run))

    def encoded(self, run: Run, limit: int | None = None) -> Encoded:
        """Train the network, and encode all the images or the first `limit`."""
        return self.encode(run, min(len(self.data), limit or len(self.data)))

    def encode(self, run: Run, count: int) -> Encoded:
        raise NotImplementedError


class Fdae(Encoder):
    module: Any = FdaeEncoder

    def train(self, run: Run) -> Weights:
        return run.stage(train_fdae, self.data, self.recipe)

    def encode(self, run: Run, count: int) -> Encoded:
        weights, known = self._weights_and_first_codes(run)
        reduction = self.options.components, self.options.pool_concepts
        return run.stage(
            encode_concepts, self.data, count, self.module, self.recipe, weights, known, *reduction
        )

    def _weights_and_first_codes(self, run: Run) -> tuple[Weights, Tensor | None]:
        return self.train(run), None


class MapFdae(Fdae):
    module = MapFdaeEncoder

    def train(self, run: Run) -> Weights:
        return self._weights_and_first_codes(run)[0]

    def _weights_and_first_codes(self, run: Run) -> tuple[Weights, Tensor | None]:
        return run.stage(train_map_fdae, self.data, self.recipe)


class Parts(Encoder):
    module: Any = PartEncoder
    has_slots = True

    def train(self, run: Run) -> Weights:
        return run.stage(train_parts, self.data, self.recipe)

    def encode(self, run: Run, count: int) -> Encoded:
        return run.stage(encode_slots, self.data, count, self.module, self.recipe, self.train(run))


class Lsd(Parts):
    module = SlotEncoder

    def train(self, run: Run) -> Weights:
        return run.stage(train_lsd, self.data, self.recipe, self.options.vae if self.recipe.latent else None)


class Own(Encoder):
    """A user's encoder, given as FILE.py:NAME."""

    @property
    def has_slots(self) -> bool:  # type: ignore[override]
        return hasattr(type(self.options.own_encoder()), "slots")

    def network(self, run: Run) -> nn.Module:
        raise InputError(
            f"{self.options.encoder} is not one of DRESS's networks. Use `fewdiv.build_encoder`."
        )

    def encode(self, run: Run, count: int) -> Encoded:
        return run.stage(encode, self.data, count, self.options.own_encoder(run.device))


ENCODERS: dict[str, type[Encoder]] = {"fdae": Fdae, "fdae-maps": MapFdae, "lsd": Lsd, "parts": Parts}


def choose_encoder(data: TrainingData, options: Any) -> Encoder:
    return (Own if is_own(options.encoder) else ENCODERS[options.encoder_name(data)])(data, options)


def loaded(run: Run, module: Callable[[Any], nn.Module], recipe: Recipe, weights: Weights) -> Any:
    model = module(recipe)
    model.load_state_dict(weights)
    return model.to(run.device).eval().requires_grad_(False)


def encode_concepts(
    run: Run,
    data: TrainingData,
    count: int,
    module: Any,
    recipe: Recipe,
    weights: Weights,
    first_codes: Tensor | None,
    components: int,
    pool: bool,
) -> Encoded:
    """A stage: `count` images' codes, each reduced to its leading principal components."""
    model = loaded(run, module, recipe, weights)
    pooled = recipe.concepts if pool else 1

    def encode(images: Tensor) -> Tensor:
        with mixed_precision(run.device):
            return model(images).float()

    # The axes come from a sample, so that a million images' full codes are never held at once.
    if first_codes is None:
        first_codes = encode_all(encode, data, recipe.image_size, limit=min(count, PCA_SAMPLE))
    sample = first_codes[:count]
    projections = []
    for pool_codes in sample.split(pooled, dim=1):
        projection = pca(pool_codes.flatten(0, 1), components, run.device)
        projections += [projection] * pooled

    def reduce(full_codes: Tensor) -> Tensor:
        pairs = zip(projections, full_codes.unbind(1), strict=True)
        return torch.stack([project(dimension) for project, dimension in pairs], dim=1)

    reduced_sample = reduce(sample).half()
    reduced = reduced_sample.new_empty(count, *reduced_sample.shape[1:])
    reduced[: len(sample)] = reduced_sample
    with track("Encoding", count, len(sample)) as advance:
        for start in range(len(sample), count, ENCODED_AT_ONCE):
            images = data.images(slice(start, min(start + ENCODED_AT_ONCE, count)), recipe.image_size)
            reduced[start : start + len(images)] = reduce(encode(images))
            advance(len(images))
    masks = model.masks(model(data.images(slice(INSPECTED_IMAGES), recipe.image_size)))
    return {"codes": reduced, "masks": masks}


def encode_slots(
    run: Run, data: TrainingData, count: int, module: Any, recipe: Recipe, weights: Weights
) -> Encoded:
    """A stage: the slots as they come, and the order that aligns them."""
    model = loaded(run, module, recipe, weights)
    with memory_advice("encoder_batch"):
        return slots_and_order(model, data, count, recipe.image_size, recipe.schedule.batch, torch.float16)


def encode(run: Run, data: TrainingData, count: int, encoder: Any) -> Encoded:
    """A stage that both fits a user's encoder and encodes, since the fitted encoder may not be storable."""
    encoder.fit(data, run)
    for attribute in vars(encoder).values():
        if isinstance(attribute, nn.Module):
            attribute.eval()
    size = encoder.options.image_size

    def codes_of(images: Tensor) -> Tensor:
        features = encoder.embed_for_heads(images)[encoder.head_input(encoder.options)]
        return _checked(features, len(images))

    def slots_of(images: Tensor) -> tuple[Tensor, Tensor]:
        slots, masks = encoder.slots(images)
        slots = _checked(slots, len(images))
        if masks.ndim != 4 or masks.shape[:2] != slots.shape[:2]:
            raise InputError(f"The encoder's masks must be [images, slots, H, W], not {list(masks.shape)}.")
        return slots, masks

    if hasattr(type(encoder), "slots"):
        return slots_and_order(slots_of, data, count, size, OWN_ENCODED_AT_ONCE, torch.float32)
    return {"codes": encode_all(codes_of, data, size, batch_size=OWN_ENCODED_AT_ONCE, limit=count)}


def _checked(features: Any, images: int) -> Tensor:
    """Bring the codes to [images, dimensions, length], or say what is wrong with them."""
    codes = torch.as_tensor(features).float()
    if codes.ndim < 2 or len(codes) != images or not codes.numel():
        raise InputError(
            f"The encoder gave codes of shape {list(codes.shape)} for {images} images. Give [images, "
            "dimensions], or [images, dimensions, length] if each dimension is a vector."
        )
    if codes.shape[1] > MAX_DIMENSIONS:
        raise InputError(
            f"The encoder gave {codes.shape[1]:,} dimensions, and DRESS clusters {MAX_DIMENSIONS:,} at most. "
            "Give fewer, or group them as [images, dimensions, length]."
        )
    if not codes.isfinite().all():
        raise InputError("The encoder gave codes that are NaN or infinite. Check it for a division by zero.")
    return codes.reshape(images, codes.shape[1], -1)


def slots_and_order(
    model: Callable, data: TrainingData, count: int, size: int | None, batch_size: int, dtype: torch.dtype
) -> Encoded:
    """Encode by a `model` that gives slots and masks. Every image's masks would be too large to keep."""
    masks = encode_all(lambda x: model(x)[1], data, size, batch_size=batch_size, limit=ALIGNMENT_IMAGES)
    centres = typical_masks(masks.to(data.device))
    orders = []

    def slots_of(images: Tensor) -> Tensor:
        slots, their_masks = model(images)
        orders.append(slot_order(their_masks, centres).cpu())
        return slots

    slots = encode_all(slots_of, data, size, batch_size=batch_size, limit=count, dtype=dtype)
    masks = masks[:INSPECTED_IMAGES].clone()
    mask_order = slot_order(masks, centres.cpu())
    return {"codes": slots, "order": torch.cat(orders), "masks": masks, "mask_order": mask_order}


def _normalised(masks: Tensor) -> Tensor:
    flat = masks.flatten(2).float()
    return flat / flat.sum(-1, keepdim=True).clamp_min(1e-12)


def typical_masks(masks: Tensor) -> Tensor:
    """The k-means centres, as many as slots, of masks [B, slots, H, W] scaled to sum 1."""
    return kmeans(_normalised(masks).flatten(0, 1), clusters=masks.shape[1]).centres


def slot_order(masks: Tensor, centres: Tensor) -> Tensor:
    """Give each centre a slot, [B, slots], by the one-to-one assignment of least squared distance."""
    # Every assignment has the same sum of squared norms, so the products alone decide.
    products = centres @ _normalised(masks).mT
    orders = [linear_sum_assignment(each, maximize=True)[1] for each in products.cpu().numpy()]
    return torch.from_numpy(np.stack(orders)).to(masks.device)


def reorder(values: Tensor, order: Tensor | None) -> Tensor:
    """Put each image's slots in `values` [B, slots, ...] into `order`. Codes that are no slots have none."""
    if order is None:
        return values
    images = torch.arange(len(values), device=values.device)
    return values[images[:, None], order]
