"""Three kinds of local description, each pooled over a grid: texture, edges and colour.

Each takes images [N, 3, H, W] and describes their left half, as [N, channels, GRID, GRID / 2].
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fewdiv.toolkit import kmeans, resize

GRID = 8
SIZE = 64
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


def learn_filters(images: Tensor, count: int) -> Tensor:
    """Spherical k-means of whitened patches (Coates and Ng, 2012), with the whitening folded in."""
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
    colours = resize(images, 2 * GRID).movedim(1, -1).reshape(-1, 3)
    return kmeans(colours, count).centres


def _left_half(images: Tensor, margin: int) -> Tensor:
    """With the margin that a filter needs: real pixels on the right, and repeated ones elsewhere."""
    half = images[..., : images.shape[-1] // 2 + margin]
    padded = F.pad(half, (margin, 0, margin, margin), mode="replicate")
    return padded.contiguous(memory_format=torch.channels_last)


def _pooled(values: Tensor, grid: int = GRID) -> Tensor:
    return F.avg_pool2d(values, values.shape[-2] // grid)


def texture(images: Tensor, filters: Tensor) -> Tensor:
    """How often each filter, or its negative, fires on contrast-normalised patches."""
    half = _left_half(images, PATCH // 2)
    # Pooled, because a GPU's convolutions round by more than the floor.
    means = torch.cat([half, half.square().mean(1, keepdim=True)], 1)
    means = F.avg_pool2d(F.avg_pool2d(means, (PATCH, 1), 1), (1, PATCH), 1)
    variance = means[:, 3:] - means[:, :3].square().mean(1, keepdim=True)
    responses = F.conv2d(half, filters).mul_((variance + PATCH_FLOOR).rsqrt())
    positive = _pooled((responses - THRESHOLD).relu_())
    negative = _pooled(responses.neg_().sub_(THRESHOLD).relu_())
    return torch.cat([positive, negative], 1).sqrt()


def edges(images: Tensor) -> Tensor:
    """Edges by orientation, whatever their colours and contrast, at four places a cell."""
    half = _left_half(images, 1)
    across = half[..., 1:-1, 2:] - half[..., 1:-1, :-2]
    down = half[..., 2:, 1:-1] - half[..., :-2, 1:-1]
    # The structure tensor, summed over the colours.
    xx = (across * across).sum(1, keepdim=True)
    xy = (across * down).sum(1, keepdim=True)
    yy = (down * down).sum(1, keepdim=True)
    # Doubled angles, because an edge from light to dark is the same as one from dark to light.
    angles = torch.arange(ORIENTATIONS, device=images.device).view(-1, 1, 1) * (2 * torch.pi / ORIENTATIONS)
    match = ((xx - yy) * angles.cos() + 2 * xy * angles.sin()) / (xx + yy + 1e-6)
    strength = ((xx + yy) / (xx + yy + EDGE_FLOOR)).sqrt()
    places = _pooled(match.relu_().square_() * strength, 2 * GRID)
    return F.pixel_unshuffle(places, 2)


def colour(images: Tensor, palette: Tensor) -> Tensor:
    """A soft histogram over the palette."""
    half = resize(images, 4 * GRID)[..., : 2 * GRID]
    closeness = F.conv2d(half, 2 * palette[..., None, None], -palette.square().sum(1))
    return _pooled((closeness / COLOUR_WIDTH).softmax(1)).sqrt()
