"""From a map's cells to groups of features, by what an image's two mirrored halves agree on.

The halves of one image share its content, and differ in pose, light and background. So their sum is taken as
signal and their difference as noise, and a cell keeps the directions where the signal is largest beside it.
"""

import torch
from torch import Tensor

# The noise is shrunk towards equal variances by this share of its mean, and of the signal's.
SHRINKAGE = 0.03
FLOOR = 1e-4
# A feature vector is scaled towards unit length, unless it is far shorter than is usual for its cell.
SHORT = 0.3


class Moments:
    """The mean and covariance in each cell, of batches [images, cells, channels]."""

    def __init__(self, first: Tensor) -> None:
        # Sums are taken about the first batch's mean, which keeps float32 from cancelling.
        self._origin = first.mean(0)
        self._count = 0
        self._sums = torch.zeros_like(self._origin)
        self._products = first.new_zeros(*self._origin.shape, first.shape[-1])

    def add(self, batch: Tensor) -> None:
        centred = (batch - self._origin).transpose(0, 1)
        self._count += len(batch)
        self._sums += centred.sum(1)
        self._products.baddbmm_(centred.mT, centred)

    def result(self) -> tuple[Tensor, Tensor]:
        offset = self._sums / self._count
        covariance = self._products / self._count - offset[..., None] * offset[:, None]
        return self._origin + offset, covariance


def _mean_variance(covariance: Tensor) -> Tensor:
    return covariance.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]


def _leading(covariance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest variances [cells, 1, count], and their axes [cells, channels, count]."""
    variances, axes = torch.linalg.eigh(covariance)
    return variances.flip(-1)[:, None, :count].clamp_min(0), axes.flip(-1)[..., :count]


def _scaled(axes: Tensor, variances: Tensor) -> Tensor:
    """So that a cell's features have a mean squared length of 1, unless the cell never changes."""
    return (axes * variances.sum(-1, keepdim=True).clamp_min(1e-3).rsqrt()).float()


def agreed_axes(signal: Tensor, noise: Tensor, count: int) -> Tensor:
    """[cells, channels, count]: generalised eigenvectors of two covariances, with unit noise along each."""
    signal = signal.double()
    noise = noise.double()
    ridge = SHRINKAGE * _mean_variance(noise) + FLOOR * _mean_variance(signal).mean() + 1e-12
    identity = torch.eye(noise.shape[-1]).to(noise)
    root = torch.linalg.cholesky(noise + ridge * identity)
    whitening = torch.linalg.solve_triangular(root, identity, upper=False)
    variances, axes = _leading(whitening @ signal @ whitening.mT, count)
    return _scaled(whitening.mT @ axes, variances)


def principal_axes(covariance: Tensor, count: int) -> Tensor:
    """Half whitened, for features that have no second view."""
    variances, axes = _leading(covariance.double(), count)
    gains = (variances + FLOOR * variances.mean() + 1e-12) ** -0.25
    return _scaled(axes * gains, variances * gains**2)


def project(cells: Tensor, mean: Tensor, axes: Tensor) -> Tensor:
    """[images, cells, channels] to [images, cells, components]."""
    features = ((cells - mean).transpose(0, 1) @ axes).transpose(0, 1)
    return features * (features.square().sum(-1, keepdim=True) + SHORT).rsqrt()
