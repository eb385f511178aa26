"""What a backbone looks like once it is loaded, whichever library it came from."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...contract.images import resize
from ...toolkit.choose import pooled_regions
from .preprocessing import Preprocessing


class Layer(NamedTuple):
    """The output of one block of a transformer, or of one stage of a convolutional network."""

    patches: Tensor  # [N, H, W, channels]
    class_token: Tensor | None = None  # [N, channels]

    @classmethod
    def of_tokens(cls, tokens: Tensor, largest_side: int) -> "Layer":
        """From [N, tokens, channels]: perhaps a class token and registers, then a square of patches."""
        side = min(math.isqrt(tokens.shape[1]), largest_side)
        patches = tokens[:, -(side**2) :].unflatten(1, (side, side))
        if tokens.shape[1] == side**2:
            return cls(patches)
        return cls(patches, tokens[:, 0])

    def groups(self) -> Tensor:
        """[N, 17, channels], layer-normalised: the class token or else the mean, then the regions."""
        channels = self.patches.shape[-1:]
        patches = F.layer_norm(self.patches.float(), channels)
        if self.class_token is None:
            whole = patches.mean((1, 2))
        else:
            whole = F.layer_norm(self.class_token.float(), channels)
        return torch.cat([whole[:, None], pooled_regions(patches.movedim(-1, 1))], dim=1)


class PretrainedNetwork(nn.Module):
    """`forward` takes normalised pixels, and gives the model's features [N, D] and all its layers."""

    preprocessing: Preprocessing
    patch_size = 1
    fixed_size = False  # it takes images of its native size only

    def forward(self, pixels: Tensor) -> tuple[Tensor, list[Layer]]:
        raise NotImplementedError

    def whole_view(self, images: Tensor, size: int) -> Tensor:
        """Images uncropped, at the size nearest to `size` that the model takes without dropping pixels."""
        if self.fixed_size:
            return resize(images, self.preprocessing.native_size)
        patches = max(1, round(size / self.patch_size))
        return resize(images, patches * self.patch_size)
