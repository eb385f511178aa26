"""Facet: features in separate groups, learned without labels, among which each support set chooses."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from fewdiv import FeatureMethod, InputError, Options, Run, TrainingData
from fewdiv.toolkit import Count, Rate, one_hot, resize

from . import maps
from .groups import Moments, agreed_axes, principal_axes, project
from .head import group_weights, weighted_scores

DICTIONARY_IMAGES, PALETTE = 400, 24
IMAGES_AT_ONCE = {"cpu": 8, "cuda": 256}
BATCH = 128
# The halves' difference is kept for these maps only: texture's is mostly noise, and the largest.
TWO_SIDED = ("edges", "colour")

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(kw_only=True)
class FacetOptions(Options):
    image_size: Literal[64] = 64
    filters: Annotated[int, Field(ge=1, le=512)] = 192  # at each of the two scales
    images: Count = 16_000  # how many training images the groups are learned from
    components: Count = 32  # of each group
    agreement: bool = True  # False takes each cell's principal components instead
    # The prior weight of a group of each kind; `asymmetry` multiplies that of the halves' differences.
    fine: Weight = 1.0
    coarse: Weight = 0.5
    edges: Weight = 0.2
    colour: Weight = 0.15
    asymmetry: Weight = 0.4
    sharpness: Weight = 0.6  # 0 leaves the prior weights as they are
    penalty: Rate = 0.3

    def __post_init__(self) -> None:
        if not self.fine + self.coarse + self.edges + self.colour:
            raise InputError("facet has no features left. Set fine, coarse, edges or colour above 0.")


def describe(images: Tensor, dictionary: dict[str, Tensor]) -> dict[str, tuple[Tensor, Tensor]]:
    """For each map, the sum and the difference of the mirrored halves, each [images, cells, channels]."""
    parts = []
    # A few at a time, so that the filters' responses stay in the CPU's cache.
    for some in images.split(IMAGES_AT_ONCE[images.device.type]):
        both = torch.cat([some, some.flip(-1)])
        found = {
            "fine": maps.texture(both, dictionary["fine"]),
            "coarse": maps.texture(resize(both, maps.SIZE // 2), dictionary["coarse"]),
            "edges": maps.edges(both),
            "colour": maps.colour(both, dictionary["palette"]),
        }
        parts.append({name: cells.flatten(2).mT.chunk(2) for name, cells in found.items()})
    halves = {name: [torch.cat([part[name][side] for part in parts]) for side in (0, 1)] for name in parts[0]}
    return {name: (left + right, left - right) for name, (left, right) in halves.items()}


def learn_dictionary(run: Run, data: TrainingData, filters: int) -> dict[str, Tensor]:
    images = data.images(slice(DICTIONARY_IMAGES), maps.SIZE)
    return {
        "fine": maps.learn_filters(images, filters),
        "coarse": maps.learn_filters(resize(images, maps.SIZE // 2), filters),
        "palette": maps.learn_palette(images, PALETTE),
    }


def measure_cells(run: Run, data: TrainingData, dictionary: dict[str, Tensor], images: int) -> dict[str, Any]:
    """For each map, the mean and covariance of the halves' sum, and of their difference."""
    dictionary = {name: values.to(run.device) for name, values in dictionary.items()}

    def described(batch: int) -> dict[str, tuple[Tensor, Tensor]]:
        return describe(
            data.images(slice(batch * BATCH, min((batch + 1) * BATCH, images)), maps.SIZE), dictionary
        )

    moments = {name: [Moments(side) for side in sides] for name, sides in described(0).items()}
    sums = [vars(each) for sides in moments.values() for each in sides]
    for batch in run.loop("Measuring cells", -(-images // BATCH), sums=sums):
        for name, sides in described(batch).items():
            for each, side in zip(moments[name], sides, strict=True):
                each.add(side)
    return {name: [each.result() for each in sides] for name, sides in moments.items()}


class Facet(FeatureMethod):
    Options = FacetOptions
    presets = {"smoke": {"filters": 4, "images": 256}, "quick": {"filters": 48, "images": 8000}}

    def fit(self, data: TrainingData, run: Run) -> None:
        options, count = self.options, self.options.components
        self.dictionary = run.stage(learn_dictionary, data, options.filters)
        moments = run.stage(measure_cells, data, self.dictionary, min(options.images, len(data)))
        # Each is a map, a side (0 for the halves' sum, 1 for their difference), a mean and axes.
        self.projections = []
        for name, ((mean, signal), (offset, noise)) in moments.items():
            axes = agreed_axes(signal, noise, count) if options.agreement else principal_axes(signal, count)
            self.projections.append((name, 0, mean, axes))
            if name in TWO_SIDED:
                self.projections.append((name, 1, offset, principal_axes(noise, count)))

    def embed(self, images: Tensor) -> Tensor:
        """[images, groups, components]."""
        described = describe(images, self.dictionary)
        parts = [project(described[name][side], mean, axes) for name, side, mean, axes in self.projections]
        length = max(part.shape[-1] for part in parts)
        return torch.cat([F.pad(part, (0, length - part.shape[-1])) for part in parts], 1).half()

    def classify(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        options, support, targets = self.options, support.float(), one_hot(labels)
        kinds = [getattr(options, name) * options.asymmetry**side for name, side, *_ in self.projections]
        prior = support.new_tensor(kinds).repeat_interleave(support.shape[2] // len(kinds))
        weights = group_weights(support, targets, prior, options.sharpness)
        return weighted_scores(support, targets, query.float(), weights, options.penalty)
