"""Three kinds of local description that need no labels or gradients: texture, edges and colour.

Each takes images [N, 3, H, W], and gives its means over square cells, [N, channels, rows, columns].
"""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from ..contract.training_data import resize
from .clustering import kmeans

PATCH = 5
ORIENTATIONS = 8
# Floors under a patch's variance, a whitened direction's, and an edge's energy: below them all is noise.
PATCH_FLOOR = 5e-4
WHITENING_FLOOR = 0.1
EDGE_FLOOR = 0.01
THRESHOLD = 1.0  # the response above which a filter fires
COLOUR_WIDTH = 0.02  # the squared distance over which a colour's share falls to 1/e
SAMPLED_PATCHES = 50_000
DICTIONARY_ROUNDS = 12
PALETTE_SIDE = 16


def learn_filters(images: Tensor, count: int) -> Tensor:
    """Texture filters [count, 3, 5, 5]: spherical k-means of whitened patches (Coates and Ng, 2012)."""
    patches = F.unfold(images, PATCH, stride=2).mT.reshape(-1, 3, PATCH**2)
    patches = patches[torch.randperm(len(patches))[:SAMPLED_PATCHES]]
    patches = (patches - patches.mean(-1, keepdim=True)).flatten(1)
    patches = patches * (patches.square().mean(1, keepdim=True) + PATCH_FLOOR).rsqrt()
    variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
    whitening = axes * (variances + WHITENING_FLOOR).rsqrt() @ axes.T
    patches = patches @ whitening

    atoms = F.normalize(torch.randn(count, patches.shape[1])).to(patches)
    for _ in range(DICTIONARY_ROUNDS):
        responses = patches @ atoms.T
        nearest = responses.abs().argmax(1, keepdim=True)
        pulls = patches * responses.gather(1, nearest)
        atoms = F.normalize(atoms.index_add(0, nearest[:, 0], pulls))
    filters = (atoms @ whitening).view(count, 3, PATCH, PATCH)
    return filters - filters.mean((2, 3), keepdim=True)


def learn_palette(images: Tensor, count: int) -> Tensor:
    """The images' typical colours, [count, 3]."""
    colours = resize(images, PALETTE_SIDE).movedim(1, -1).reshape(-1, 3)
    return kmeans(colours, count).centres


def texture_map(padded: Tensor, filters: Tensor, cell: int, stride: int = 1) -> Tensor:
    """How strongly each filter, or its negative, fires on contrast-normalised patches. The margin is 2."""
    # Summed from slices, because a GPU's convolutions round by more than the floor.
    powers = torch.stack([padded, padded.square()])
    for axis in (-2, -1):
        powers = functools.reduce(torch.add, powers.unfold(axis, PATCH, stride).unbind(-1)) / PATCH
    variance = (powers[1] - powers[0].square()).mean(1, keepdim=True)
    responses = F.conv2d(padded.contiguous(memory_format=torch.channels_last), filters, stride=stride)
    responses.mul_((variance + PATCH_FLOOR).rsqrt())
    positive = F.avg_pool2d((responses - THRESHOLD).relu_(), cell)
    negative = F.avg_pool2d(responses.neg_().sub_(THRESHOLD).relu_(), cell)
    return torch.cat([positive, negative], 1)


def edge_map(padded: Tensor, cell: int) -> Tensor:
    """Edges by orientation, whatever their colours and contrast. The margin is 1."""
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    # The structure tensor, summed over the colours.
    xx = (across * across).sum(1, keepdim=True)
    xy = (across * down).sum(1, keepdim=True)
    yy = (down * down).sum(1, keepdim=True)
    # Doubled angles, because an edge from light to dark is the same as one from dark to light.
    angles = torch.arange(ORIENTATIONS, device=padded.device).view(-1, 1, 1) * (2 * torch.pi / ORIENTATIONS)
    match = ((xx - yy) * angles.cos() + 2 * xy * angles.sin()) / (xx + yy + 1e-6)
    strength = ((xx + yy) / (xx + yy + EDGE_FLOOR)).sqrt()
    return F.avg_pool2d(match.relu_().square_() * strength, cell)


def colour_map(images: Tensor, palette: Tensor, cell: int) -> Tensor:
    """A soft histogram over the palette."""
    closeness = F.conv2d(images, 2 * palette[..., None, None], -palette.square().sum(1))
    return F.avg_pool2d((closeness / COLOUR_WIDTH).softmax(1), cell)


SIZE = 64
# For each scale of texture: the image's side, the filters' stride, and a cell of the 8 × 8 map.
SCALES = {"fine": (64, 2, 4), "coarse": (32, 1, 4), "broad": (16, 1, 2)}
PALETTE = 32
PEAK_GAIN = 0.25  # brings a map's peaks to about the size of its means
# A few at a time, so that the filters' responses stay in the CPU's cache.
IMAGES_AT_ONCE = {"cpu": 8, "cuda": 256}


def learn_descriptions(
    images: Tensor, filters: int = 48, scales: Iterable[str] = SCALES
) -> dict[str, Tensor]:
    """The texture filters and the palette that `describe_images` takes, from a few hundred images."""
    textures = {name: learn_filters(resize(images, SCALES[name][0]), filters) for name in scales}
    return textures | {"palette": learn_palette(images, PALETTE)}


def describe_images(images: Tensor, dictionary: dict[str, Tensor]) -> list[Tensor]:
    """Ten blocks [images, length]. Each of five maps gives one for what is in the image, and one for where.

    >>> images = torch.rand(20, 3, 64, 64)
    >>> len(describe_images(images, learn_descriptions(images, filters=4)))
    10
    """
    batches = [_blocks(some, dictionary) for some in images.split(IMAGES_AT_ONCE[images.device.type])]
    return [torch.cat(parts) for parts in zip(*batches, strict=True)]


def cell_maps(images: Tensor, dictionary: dict[str, Tensor]) -> list[Tensor]:
    """The maps of some images: texture at each of the scales that `dictionary` has, edges and colour."""
    scaled = {}
    for side, _, _ in SCALES.values():
        images = scaled[side] = resize(images, side)
    maps = [
        texture_map(_padded(scaled[side], 2), dictionary[name], cell, stride)
        for name, (side, stride, cell) in SCALES.items()
        if name in dictionary
    ]
    maps.append(edge_map(_padded(scaled[SIZE], 1), cell=4))
    maps.append(colour_map(scaled[SIZE // 2], dictionary["palette"], cell=4))
    return maps


def whole_image(cells: Tensor) -> Tensor:
    """Say what is in a map, wherever it is. A mean grows with the number of objects, and a peak does not."""
    return torch.cat([cells.mean((2, 3)).sqrt(), PEAK_GAIN * cells.amax((2, 3)).sqrt()], 1)


def _blocks(images: Tensor, dictionary: dict[str, Tensor]) -> list[Tensor]:
    blocks = []
    for cells in cell_maps(images, dictionary):
        blocks.append(whole_image(cells))
        blocks.append(F.avg_pool2d(cells, 2).sqrt().flatten(1))
    return blocks


def _padded(images: Tensor, margin: int) -> Tensor:
    return F.pad(images, (margin,) * 4, mode="replicate")
