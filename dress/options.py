"""DRESS's options, and the encoder recipe that they select."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import AfterValidator, Field
from torch import Tensor

from fewdiv import FeatureMethod, InputError, TrainingData, build_encoder
from fewdiv.toolkit import Count, LearnerOptions, Steps

from . import fdae, fdae_maps, lsd, parts

Recipe = fdae.FdaeRecipe | fdae_maps.MapsRecipe | lsd.LsdRecipe | parts.PartsRecipe
RECIPES: dict[str, Mapping[str, Recipe]] = {
    "fdae": fdae.RECIPES,
    "fdae-maps": fdae_maps.RECIPES,
    "lsd": lsd.RECIPES,
    "parts": parts.RECIPES,
}

# For data whose number of concepts has to be estimated.
FEWEST_CONCEPTS = 4
MOST_CONCEPTS = 12
SAMPLED_IMAGES = 2000
SAMPLED_IMAGE_SIZE = 32


def is_own(encoder: str) -> bool:
    return encoder.rpartition(":")[0].endswith(".py")


def one_of(*names: str) -> AfterValidator:
    """Make the check of an option `encoder`, which is one of `names` or a user's own."""

    def check(encoder: str) -> str:
        if encoder not in names and not is_own(encoder):
            raise ValueError(f"Give {', '.join(names)} or FILE.py:NAME")
        return encoder

    return AfterValidator(check)


@dataclass(kw_only=True)
class DressLearnerOptions(LearnerOptions):
    """The options that DRESS and all its ablations have."""

    # The preset of an encoder that is a method of its own, such as one given as FILE.py:NAME.
    encoder_budget: Literal["smoke", "quick", "long", "paper"] = "paper"

    def own_encoder(self, device: torch.device | str = "cpu") -> FeatureMethod | None:
        """Make the user's encoder, if there is an option `encoder` that names one."""
        encoder = getattr(self, "encoder", "")
        return build_encoder(encoder, self.encoder_budget, device) if is_own(encoder) else None


@dataclass(kw_only=True)
class DressOptions(DressLearnerOptions):
    """The options of `Dress`, and of its stages. The defaults are the published settings.

    Example:
        >>> DressOptions(encoder_size="small", clusters=50).components
        40
    """

    # fdae, fdae-maps, lsd, parts or FILE.py:NAME. At the published size, auto takes lsd for faces and
    # fdae for other images. At the smaller sizes it takes parts and fdae-maps.
    encoder: Annotated[str, one_of("auto", *RECIPES)] = "auto"
    # The encoder's networks and how long they train.
    encoder_size: Literal["tiny", "small", "published"] = "published"
    # The encoder's training steps; none leaves them to its size.
    encoder_steps: Steps | None = None
    # Images in each of those steps; none leaves them to the encoder's size.
    encoder_batch: Annotated[int, Field(ge=2)] | None = None
    # How many slots, or pairs of FDAE codes; none leaves it to the data, or is 6 for fdae-maps.
    concepts: Annotated[int, Field(ge=2, le=64)] | None = None
    # A folder with a copy of the VAE that the published LSD needs; none downloads it.
    vae: Path | None = None
    # Principal components kept of each FDAE code.
    components: Count = 40
    # How many training images are encoded and clustered; none is all.
    images: Annotated[int, Field(ge=2)] | None = None
    # Clusters in each latent dimension.
    clusters: Annotated[int, Field(ge=2)] = 200
    # Share one clustering among all of FDAE's concepts, as the authors' code does.
    pool_concepts: bool = False

    def recipe(self, data: TrainingData) -> Recipe:
        """Give the settings of the encoder for `data`, which must be one of DRESS's own."""
        name = self.encoder_name(data)
        recipe = RECIPES[name].get(self.encoder_size)
        if recipe is None:
            others = [other for other in RECIPES if self.encoder_size in RECIPES[other]]
            raise InputError(
                f"The encoder {name} has no {self.encoder_size} size. Set encoder_size to "
                f"{' or '.join(RECIPES[name])}, or encoder to {' or '.join(others)}."
            )
        if recipe is fdae.PUBLISHED and data.name in fdae.PUBLISHED_CODE_LENGTHS:
            recipe = replace(fdae.PUBLISHED, code_length=fdae.PUBLISHED_CODE_LENGTHS[data.name])
        schedule = recipe.schedule
        if self.encoder_steps is not None:
            schedule = replace(schedule, steps=self.encoder_steps)
        if self.encoder_batch is not None:
            schedule = replace(schedule, batch=self.encoder_batch)
        concepts = self.concepts or (recipe.concepts if name == "fdae-maps" else count_concepts(data))
        return replace(recipe, schedule=schedule, concepts=concepts)

    def encoder_name(self, data: TrainingData) -> str:
        if self.encoder != "auto":
            return self.encoder
        for_faces, for_others = (
            ("lsd", "fdae") if self.encoder_size == "published" else ("parts", "fdae-maps")
        )
        return for_faces if data.kind == "faces" else for_others

    def resolved(self, data: TrainingData) -> dict[str, object]:
        """Give the values that the options which default to auto or None take on `data`."""
        if is_own(self.encoder):
            return {}
        recipe = self.recipe(data)
        return {
            "encoder": self.encoder_name(data),
            "encoder_steps": recipe.schedule.steps,
            "encoder_batch": recipe.schedule.batch,
            "concepts": recipe.concepts,
        }


def intrinsic_dimension(points: Tensor) -> float:
    """The two-nearest-neighbour estimate (Facco et al., 2017), by maximum likelihood."""
    points = points.double().unique(dim=0)
    if len(points) < 3:
        return 0.0
    distances = torch.cdist(points, points).fill_diagonal_(torch.inf)
    nearest, second_nearest = distances.topk(2, largest=False).values.unbind(1)
    ratios = (second_nearest / nearest.clamp_min(1e-12)).clamp_min(1)
    return float(1 / ratios.log().mean())


def count_concepts(data: TrainingData) -> int:
    """Give the number of concepts that the data declares, or else its estimated intrinsic dimension."""
    if data.concepts:
        return data.concepts
    images = data.images(slice(SAMPLED_IMAGES), SAMPLED_IMAGE_SIZE)
    estimate = intrinsic_dimension(images.flatten(1).cpu())
    return round(min(max(estimate, FEWEST_CONCEPTS), MOST_CONCEPTS))
