"""DRESS's cached stages. Any method may call them, and shares their cache with `dress`."""

from typing import TypeVar

import torch
from torch import Tensor

from fewdiv import Run, TrainingData
from fewdiv.progress import track
from fewdiv.toolkit import capped_clusters, encode_all, kmeans, memory_advice, mixed_precision, pca

from .alignment import ALIGNMENT_IMAGES, reorder, slot_order, typical_masks
from .fdae import FdaeEncoder, FdaeRecipe, train_fdae
from .lsd import LsdRecipe, SlotEncoder, train_lsd
from .options import DressOptions

PCA_SAMPLE, ENCODED_AT_ONCE = 50_000, 256

Encoder = TypeVar("Encoder", FdaeEncoder, SlotEncoder)


def encoder(data: TrainingData, run: Run, options: DressOptions) -> FdaeEncoder | SlotEncoder:
    """The trained encoder, in eval mode on the run's device."""
    recipe = options.recipe(data)
    if isinstance(recipe, LsdRecipe):
        return _loaded(SlotEncoder(recipe), _slot_weights(data, run, recipe, options), run)
    return _loaded(FdaeEncoder(recipe), run.stage(train_fdae, data, recipe), run)


def codes(data: TrainingData, run: Run, options: DressOptions, aligned: bool = True) -> Tensor:
    """float16 [images, dimensions, length] on the CPU: FDAE's codes after PCA, or LSD's slots."""
    recipe = options.recipe(data)
    if isinstance(recipe, LsdRecipe):
        slots, order = run.stage(encode_slots, data, recipe, _slot_weights(data, run, recipe, options))
        return reorder(slots, order) if aligned else slots
    weights = run.stage(train_fdae, data, recipe)
    return run.stage(encode_concepts, data, recipe, weights, options.components, options.pool_concepts)


def partitions(data: TrainingData, run: Run, options: DressOptions, aligned: bool = True) -> Tensor:
    """[dimensions, images]: one clustering for each latent dimension."""
    latents, clusters = (
        codes(data, run, options, aligned),
        capped_clusters(options.clusters, len(data), run.ways),
    )
    # FDAE's content codes form one pool and its mask codes another; slots are never pooled.
    pooled = latents.shape[1] // 2 if options.pool_concepts and not options.uses_slots(data) else 1
    return run.stage(cluster_dimensions, latents, clusters, pooled)


def _slot_weights(
    data: TrainingData, run: Run, recipe: LsdRecipe, options: DressOptions
) -> dict[str, Tensor]:
    return run.stage(train_lsd, data, recipe, options.vae if recipe.latent else None)


def _loaded(model: Encoder, weights: dict[str, Tensor], run: Run) -> Encoder:
    model.load_state_dict(weights)
    return model.to(run.device).eval().requires_grad_(False)


def encode_concepts(
    run: Run, data: TrainingData, recipe: FdaeRecipe, weights: dict[str, Tensor], components: int, pool: bool
) -> Tensor:
    model, together = _loaded(FdaeEncoder(recipe), weights, run), recipe.concepts if pool else 1

    def encode(images: Tensor) -> Tensor:
        with mixed_precision(run.device):
            return model(images).float()

    # The axes come from a sample, so that a million images' full codes are never held at once.
    sample = encode_all(encode, data, recipe.image_size, limit=PCA_SAMPLE)
    projections = [pca(part.flatten(0, 1), components, run.device) for part in sample.split(together, dim=1)]

    def reduce(full: Tensor) -> Tensor:
        return torch.stack([projections[d // together](full[:, d]) for d in range(full.shape[1])], dim=1)

    first = reduce(sample).half()
    reduced = first.new_empty(len(data), *first.shape[1:])
    reduced[: len(first)] = first
    with track("Encoding", len(data), len(first)) as advance:
        for start in range(len(first), len(data), ENCODED_AT_ONCE):
            images = data.images(slice(start, start + ENCODED_AT_ONCE), recipe.image_size)
            reduced[start : start + len(images)] = reduce(encode(images))
            advance(len(images))
    return reduced


def encode_slots(
    run: Run, data: TrainingData, recipe: LsdRecipe, weights: dict[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """The slots as they come, and the order that aligns them. The masks are too large to keep."""
    model, batch, orders = _loaded(SlotEncoder(recipe), weights, run), recipe.schedule.batch, []

    def encode(images: Tensor) -> Tensor:
        slots, masks = model(images)
        orders.append(slot_order(masks, centres).cpu())
        return slots

    with memory_advice("encoder_batch"):
        first = encode_all(
            lambda x: model(x)[1], data, recipe.image_size, batch_size=batch, limit=ALIGNMENT_IMAGES
        )
        centres = typical_masks(first.to(run.device))
        slots = encode_all(encode, data, recipe.image_size, batch_size=batch, dtype=torch.float16)
    return slots, torch.cat(orders)


def cluster_dimensions(run: Run, latents: Tensor, clusters: int, pooled: int = 1) -> Tensor:
    """k-means of each run of `pooled` dimensions."""
    labelings = []
    with track("Clustering", latents.shape[1]) as advance:
        for part in latents.split(pooled, dim=1):
            labels = kmeans(part.flatten(0, 1), clusters, device=run.device).labels
            labelings.append(labels.view(len(part), -1).T.int())
            advance(pooled)
    return torch.cat(labelings)
