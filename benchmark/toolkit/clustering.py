"""k-means and PCA, in chunks, on any device. Both draw from torch's global CPU generator."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..progress import track

IMAGES_PER_CLUSTER = 40
# Larger sets are clustered on a sample first; a few passes over every point then finish the job.
SAMPLE_PER_CLUSTER = 256
FINISHING_PASSES = 8
_DISTANCES_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 26}
_PCA_CHUNK = 8192


def capped_clusters(clusters: int, images: int, ways: int = 2) -> int:
    """`clusters`, but at most one for 40 images, so that small sets keep usable classes.

    Args:
        clusters: How many are wanted.
        images: How many images there are to cluster.
        ways: The cap is never lower than this.

    Example:
        >>> capped_clusters(300, images=2000)
        50
    """
    cap = max(images // IMAGES_PER_CLUSTER, ways)
    return min(clusters, cap)


@dataclass(frozen=True)
class Clustering:
    """What `kmeans` gives."""

    labels: Tensor  # [points], on the CPU
    centres: Tensor  # [clusters, length]
    inertia: float  # the sum of the points' squared distances to their centres


def kmeans(
    points: Tensor, clusters: int, iterations: int = 100, device: torch.device | str | None = None
) -> Clustering:
    """Lloyd's algorithm from one greedy k-means++ start.

    Args:
        points: [points, length]. They may stay off `device`, in any precision.
        clusters: How many; fewer if there are not so many points.
        iterations: The most that are run, if the centres have not settled before.
        device: Where to compute. By default, where the points are.

    Example:
        >>> points = torch.tensor([[0.0], [1.0], [10.0], [11.0]])
        >>> kmeans(points, clusters=2).inertia
        1.0
    """
    device = torch.device(device or points.device)
    clusters = min(clusters, len(points))
    sample = points
    if len(points) > clusters * SAMPLE_PER_CLUSTER:
        sample = points[torch.randperm(len(points))[: clusters * SAMPLE_PER_CLUSTER]]
    sample = sample.to(device, torch.float32)
    # Distances come from dot products, which lose precision far from the origin.
    origin = sample.mean(0)
    tolerance = 1e-4 * float(sample.var(0, correction=0).mean())
    centres = _spread_start(sample - origin, clusters)
    centres = _lloyd(sample, origin, centres, iterations, tolerance)
    if len(sample) < len(points):
        centres = _lloyd(points, origin, centres, min(iterations, FINISHING_PASSES), tolerance)
    labels, distances, _ = _assign(points, origin, centres)
    return Clustering(labels.cpu(), centres + origin, float(distances.sum(dtype=torch.float64)))


def _spread_start(points: Tensor, clusters: int) -> Tensor:
    """Greedy k-means++: each centre is the best of a few points, drawn by their distance to the others."""
    norms = points.square().sum(1)
    trials = 2 + int(math.log(clusters))
    chances = torch.rand(clusters, trials, dtype=torch.float64).to(points.device)
    nearest = torch.full_like(norms, math.inf)
    candidates = (chances[0, :1] * len(points)).long()
    chosen = []
    for cluster in range(clusters):
        if cluster > 0:
            mass = nearest.cumsum(0, dtype=torch.float64)
            candidates = torch.searchsorted(mass, chances[cluster] * mass[-1]).clamp_max(len(points) - 1)
        distances = torch.addmm(norms[candidates, None] + norms, points[candidates], points.T, alpha=-2)
        distances = torch.minimum(distances.clamp_min_(0), nearest)
        best = distances.sum(1).argmin(keepdim=True)
        nearest = distances[best][0]
        chosen.append(candidates[best])
    return points[torch.cat(chosen)]


def _assign(points: Tensor, origin: Tensor, centres: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each point's cluster and squared distance, and each cluster's sum."""
    norms = centres.square().sum(1)
    sums = torch.zeros_like(centres)
    labels, distances = [], []
    points_at_once = max(256, _DISTANCES_AT_ONCE[centres.device.type] // len(centres))
    for chunk in points.split(points_at_once):
        chunk = chunk.to(centres) - origin
        distance, label = torch.addmm(norms, chunk, centres.T, alpha=-2).min(1)
        sums.index_add_(0, label, chunk)
        labels.append(label)
        distances.append(distance + chunk.square().sum(1))
    return torch.cat(labels), torch.cat(distances).clamp_min_(0), sums


def _lloyd(points: Tensor, origin: Tensor, centres: Tensor, iterations: int, tolerance: float) -> Tensor:
    for _ in range(iterations):
        labels, distances, sums = _assign(points, origin, centres)
        counts = labels.bincount(minlength=len(centres))
        moved = sums / counts.clamp_min(1)[:, None]
        empty = counts == 0
        if empty.any():
            # An empty cluster starts again at the point that is served worst.
            worst = distances.topk(int(empty.sum())).indices.to(points.device)
            moved[empty] = points[worst].to(centres) - origin
        shift = float((moved - centres).square().sum())
        centres = moved
        if shift <= tolerance:
            break
    return centres


@dataclass(frozen=True)
class Projection:
    """What `pca` gives. Call it to project points onto its axes."""

    mean: Tensor  # [length]
    axes: Tensor  # [length, components], by falling variance
    variances: Tensor  # [components]

    def __call__(self, points: Tensor, whiten: float = 0.0) -> Tensor:
        """Project, dividing each component by its deviation to the power `whiten`."""
        floor = max(float(self.variances[0]) * 1e-8, 1e-20)
        axes = self.axes / self.variances.clamp_min(floor) ** (whiten / 2)
        chunks = points.split(_PCA_CHUNK)
        return torch.cat([((chunk.to(axes) - self.mean) @ axes).to(points.device) for chunk in chunks])


def pca(points: Tensor, components: int, device: torch.device | str | None = None) -> Projection:
    """The leading principal components.

    Args:
        points: [points, length]. They may stay off `device`, in any precision.
        components: How many; fewer if the points do not have so many.
        device: Where to compute. By default, where the points are.

    Example:
        >>> points = torch.randn(100, 8)
        >>> project = pca(points, components=3)
        >>> project(points).shape
        torch.Size([100, 3])
    """
    device = device or points.device
    count, length = points.shape
    components = min(components, length, max(count - 1, 1))
    chunks = points.split(_PCA_CHUNK)
    sums = torch.stack([chunk.to(device).sum(0, dtype=torch.float64) for chunk in chunks])
    mean = (sums.sum(0) / count).float()
    scatter = torch.zeros(length, length, dtype=torch.float64, device=device)
    for chunk in chunks:
        centred = chunk.to(mean) - mean
        scatter += centred.T @ centred
    variances, axes = torch.linalg.eigh(scatter / max(count - 1, 1))
    axes = axes.flip(1)[:, :components]
    # An eigenvector's sign is arbitrary; fixing it keeps devices and libraries in agreement.
    axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    variances = variances.flip(0)[:components].clamp_min(0)
    return Projection(mean, axes.float(), variances.float())


def rescaled_partitions(
    features: Tensor, partitions: int, clusters: int, device: torch.device | str | None = None
) -> Tensor:
    """CACTUs: k-means of the features as they are, then of each feature scaled by a fresh U(0, 1) draw.

    Args:
        features: [images, length].
        partitions: How many clusterings to make. The result is their labels, [partitions, images].
        clusters: Of each.
        device: Where to compute. By default, where the features are.

    Example:
        >>> rescaled_partitions(torch.randn(100, 8), partitions=3, clusters=5).shape
        torch.Size([3, 100])
    """
    labelings = []
    with track("Clustering", partitions) as advance:
        for index in range(partitions):
            scaled = features
            if index > 0:
                scaled = features * torch.rand(features.shape[1]).to(features.device)
            labelings.append(kmeans(scaled, clusters, device=device).labels.int())
            advance(1)
    return torch.stack(labelings)
