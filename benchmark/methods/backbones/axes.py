"""Reducing each group of a layer to its principal components, which unlabelled images give."""

import torch
from torch import Tensor
from torch.nn import functional as F

# Each component is divided by this power of its variance: 0 would keep the variances, and 0.5 even them out.
WHITENING = 0.25
# Of a layer's mean variance. It keeps components that hold only rounding from being blown up.
VARIANCE_FLOOR = 1e-4
# The randomised SVD finds this many components more than are kept, which makes those accurate.
SPARE_COMPONENTS = 32


def principal_axes(groups: Tensor, components: int) -> tuple[Tensor, Tensor]:
    """Means [G, C] and partly whitened axes [G, C, components] of a layer's groups, [images, G, C]."""
    groups = groups.float()
    means = groups.mean(0)
    centred = (groups - means).transpose(0, 1)
    rank = min(components + SPARE_COMPONENTS, *centred.shape[1:])
    _, singular_values, axes = torch.svd_lowrank(centred, q=rank, niter=4)
    variances = singular_values[:, None, :components].square() / len(groups)
    floor = VARIANCE_FLOOR * variances.mean() + 1e-12
    axes = axes[..., :components] * (variances + floor) ** -WHITENING
    # Few images or channels give fewer components, and every layer must have as many.
    return means, F.pad(axes, (0, components - axes.shape[-1]))


def project(groups: Tensor, means: Tensor, axes: Tensor) -> Tensor:
    """[images, G, C] to [images, G, components], each group of unit length."""
    components = (groups - means).transpose(0, 1) @ axes
    return F.normalize(components.transpose(0, 1), dim=-1)
