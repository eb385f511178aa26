"""DRESS's encoders behind one interface: FDAE, LSD, the part encoder, and a user's own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fewdiv import InputError, Run, TrainingData, build_encoder
from fewdiv.toolkit import encode_all, memory_advice, mixed_precision, pca, track

from .alignment import ALIGNMENT_IMAGES, slot_order, slots_and_order, typical_masks
from .fdae import FdaeEncoder, FdaeRecipe, train_fdae
from .lsd import VAE, SlotEncoder, train_lsd
from .options import DressOptions
from .parts import PartEncoder, train_parts

PCA_SAMPLE = 50_000
ENCODED_AT_ONCE = 256
OWN_ENCODED_AT_ONCE = 64
MAX_DIMENSIONS = 2048
INSPECTED_IMAGES = 8

# Values [images, dimensions, ...], and the order that aligns them if they are slots.
Unaligned = tuple[Tensor, Tensor | None]


class Encoder(ABC):
    """Learns to describe the images of `data` by latent dimensions. Call `fit` first."""

    def __init__(self, options: Any, data: TrainingData, run: Run) -> None:
        self.options = options
        self.data = data
        self.run = run

    @property
    def pretrained(self) -> Sequence[str]:
        """The pretrained models that its training needs."""
        return ()

    @abstractmethod
    def fit(self) -> None:
        """Train the encoder, or load it from the cache."""

    @abstractmethod
    def encode(self) -> Unaligned:
        """Give every image's codes, [images, dimensions, length]."""

    @abstractmethod
    def masks(self) -> Unaligned | None:
        """Give the first images' masks, [INSPECTED_IMAGES, concepts, H, W], if the encoder has any."""


class TrainedNetwork(Encoder):
    """One of DRESS's own encoders, whose `fit` gives `weights` for a `network` of this `recipe`."""

    network: type[nn.Module]
    weights: dict[str, Tensor]

    @cached_property
    def recipe(self) -> Any:
        return self.options.recipe(self.data)

    def model(self) -> Any:
        return _loaded(self.network, self.recipe, self.weights, self.run)


class FdaeCodes(TrainedNetwork):
    network = FdaeEncoder

    def fit(self) -> None:
        self.weights = self.run.stage(train_fdae, self.data, self.recipe)

    def encode(self) -> Unaligned:
        reduction = self.options.components, self.options.pool_concepts
        return self.run.stage(encode_concepts, self.data, self.recipe, self.weights, *reduction), None

    def masks(self) -> Unaligned:
        model = self.model()
        return model.masks(model(self.data.images(slice(INSPECTED_IMAGES), self.recipe.image_size))), None


class Slots(TrainedNetwork):
    """An encoder whose network gives slots in any order, and a mask for each."""

    def encode(self) -> Unaligned:
        return self.run.stage(encode_slots, self.data, self.network, self.recipe, self.weights)

    def masks(self) -> Unaligned:
        batches = self.data.images(slice(ALIGNMENT_IMAGES), self.recipe.image_size).split(INSPECTED_IMAGES)
        all_masks = torch.cat([masks for _, masks in map(self.model(), batches)])
        masks = all_masks[:INSPECTED_IMAGES]
        return masks, slot_order(masks, typical_masks(all_masks))


class LsdSlots(Slots):
    network = SlotEncoder

    @property
    def pretrained(self) -> Sequence[str]:
        return [f"{VAE} (frozen; gives LSD's denoising targets)"] if self.recipe.latent else ()

    def fit(self) -> None:
        vae_folder = self.options.vae if self.recipe.latent else None
        self.weights = self.run.stage(train_lsd, self.data, self.recipe, vae_folder)


class PartSlots(Slots):
    network = PartEncoder

    def fit(self) -> None:
        self.weights = self.run.stage(train_parts, self.data, self.recipe)


class OwnEncoder(Encoder):
    """A user's encoder, which the option `encoder` names as FILE.py:NAME."""

    def fit(self) -> None:
        # One stage both fits and encodes, since a user's fitted encoder may not be storable.
        own = build_encoder(self.options.encoder, self.options.encoder_budget, self.run.device)
        self.encoded = self.run.stage(encode, self.data, own)

    def encode(self) -> Unaligned:
        return self.encoded["codes"], self.encoded.get("order")

    def masks(self) -> Unaligned | None:
        if "masks" not in self.encoded:
            return None
        return self.encoded["masks"][:INSPECTED_IMAGES], self.encoded["order"][:INSPECTED_IMAGES]


NETWORKS: dict[str, type[TrainedNetwork]] = {"fdae": FdaeCodes, "lsd": LsdSlots, "parts": PartSlots}


def choose_encoder(data: TrainingData, run: Run, options: DressOptions) -> Encoder:
    return NETWORKS.get(options.encoder_name(data), OwnEncoder)(options, data, run)


def _loaded(network: type[nn.Module], recipe: Any, weights: dict[str, Tensor], run: Run) -> nn.Module:
    model = network(recipe)
    model.load_state_dict(weights)
    return model.to(run.device).eval().requires_grad_(False)


def encode_concepts(
    run: Run, data: TrainingData, recipe: FdaeRecipe, weights: dict[str, Tensor], components: int, pool: bool
) -> Tensor:
    """A stage: every image's codes, each reduced to its leading principal components."""
    model = _loaded(FdaeEncoder, recipe, weights, run)
    pooled = recipe.concepts if pool else 1

    def encode(images: Tensor) -> Tensor:
        with mixed_precision(run.device):
            return model(images).float()

    # The axes come from a sample, so that a million images' full codes are never held at once.
    sample = encode_all(encode, data, recipe.image_size, limit=PCA_SAMPLE)
    projections = []
    for pool_codes in sample.split(pooled, dim=1):
        projection = pca(pool_codes.flatten(0, 1), components, run.device)
        projections += [projection] * pooled

    def reduce(full_codes: Tensor) -> Tensor:
        pairs = zip(projections, full_codes.unbind(1), strict=True)
        return torch.stack([project(dimension) for project, dimension in pairs], dim=1)

    reduced_sample = reduce(sample).half()
    reduced = reduced_sample.new_empty(len(data), *reduced_sample.shape[1:])
    reduced[: len(sample)] = reduced_sample
    with track("Encoding", len(data), len(sample)) as advance:
        for start in range(len(sample), len(data), ENCODED_AT_ONCE):
            images = data.images(slice(start, start + ENCODED_AT_ONCE), recipe.image_size)
            reduced[start : start + len(images)] = reduce(encode(images))
            advance(len(images))
    return reduced


def encode_slots(
    run: Run, data: TrainingData, network: type[nn.Module], recipe: Any, weights: dict[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """A stage: the slots as they come, and the order that aligns them."""
    model = _loaded(network, recipe, weights, run)
    with memory_advice("encoder_batch"):
        return slots_and_order(model, data, recipe.image_size, recipe.schedule.batch, torch.float16)


def encode(run: Run, data: TrainingData, encoder: Any) -> dict[str, Tensor]:
    """A stage that fits a user's encoder, and gives every image's `codes`.

    Slots come with the `order` that aligns them, and with the `masks` of the first images.
    """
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

    if not hasattr(type(encoder), "slots"):
        return {"codes": encode_all(codes_of, data, size, batch_size=OWN_ENCODED_AT_ONCE)}
    slots, order = slots_and_order(slots_of, data, size, OWN_ENCODED_AT_ONCE)
    masks = encode_all(lambda images: slots_of(images)[1], data, size, limit=OWN_ENCODED_AT_ONCE)
    return {"codes": slots, "order": order, "masks": masks}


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
