"""Running a pretrained network over images."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ...contract.faults import is_out_of_memory
from ...errors import InputError
from .address import ModelAddress
from .from_timm import TimmNetwork
from .from_transformers import TransformersNetwork
from .network import Layer

NETWORKS = {"hf": TransformersNetwork, "timm": TimmNetwork}
# Where the layers of `choose` lie, in twelfths of the network's depth.
CHOSEN_DEPTHS = (1, 3, 6, 9, 12)
PIXELS_AT_ONCE = {"cpu": 64 * 112**2, "cuda": 128 * 224**2}
# A convolutional network's early maps are large, and on a CPU it is fastest with fewer of them.
CONVOLVED_PIXELS_ON_CPU = 16 * 112**2
LARGEST_STEM = 4  # ConvNeXt's patches; a transformer's are larger


class Encoder:
    """Images [N, 3, H, W] in [0, 1] to float32 features. The arguments are a backbone's options."""

    def __init__(
        self,
        address: ModelAddress,
        image_size: int | None,
        layer: int | None,
        precision: str,
        device: torch.device,
    ) -> None:
        self.address = address
        self.image_size = image_size
        self.dtype = getattr(torch, precision)
        self.network = NETWORKS[address.library](address).eval().requires_grad_(False)
        self.network.to(device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

        count = self._count_layers(device)
        if layer is not None and layer > count:
            raise InputError(f"{address} has no layer {layer}. Choose from 1 to {count}.")
        self.layer = layer
        if layer is not None:
            self.chosen_layers = [layer]
        else:
            self.chosen_layers = sorted({math.ceil(count * depth / 12) for depth in CHOSEN_DEPTHS})
        self.depths = [number / self.chosen_layers[-1] for number in self.chosen_layers]

    def features(self, images: Tensor) -> Tensor:
        """[N, D]: the model's pooled output, or the class token or mean of the layer that was asked for."""
        return torch.cat([features for features, _ in self._outputs(images)])

    def features_and_groups(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The features, and the groups [N, G, channels] of each layer that `choose` takes."""
        features, groups = [], []
        for some_features, layers in self._outputs(images):
            features.append(some_features)
            groups.append([layers[number - 1].groups() for number in self.chosen_layers])
        return torch.cat(features), [torch.cat(parts) for parts in zip(*groups, strict=True)]

    def _outputs(self, images: Tensor) -> Iterator[tuple[Tensor, list[Layer]]]:
        side = self.image_size or self.network.preprocessing.native_size
        pixels = PIXELS_AT_ONCE[images.device.type]
        if images.device.type == "cpu" and self.network.patch_size <= LARGEST_STEM:
            pixels = CONVOLVED_PIXELS_ON_CPU
        for some in images.split(max(1, pixels // side**2)):
            features, layers = self._forward(some)
            if self.layer is not None:
                features = layers[self.layer - 1].groups()[:, 0]
            yield features.float(), layers

    @torch.no_grad()
    def _forward(self, images: Tensor) -> tuple[Tensor, list[Layer]]:
        if self.image_size is None:
            images = self.network.preprocessing.native_view(images)
        else:
            images = self.network.whole_view(images, self.image_size)
        pixels = self.network.preprocessing.normalised(images)
        return self.network(pixels.to(self.dtype, memory_format=torch.channels_last))

    def _count_layers(self, device: torch.device) -> int:
        """By a trial, which also shows whether the model encodes plain images of this size."""
        side = self.image_size or self.network.preprocessing.resized
        try:
            _, layers = self._forward(torch.zeros(1, 3, side, side, device=device))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            fix = "Load it yourself in a FeatureMethod."
            if self.image_size is not None:
                fix = "Try its native size, with `--set image_size=none`, or load it in a FeatureMethod."
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self.address} cannot encode an RGB image of {side} px ({cause}). {fix}"
            ) from None
        return len(layers)
