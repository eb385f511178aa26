"""Running a pretrained network over images."""

import math
from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from ...contract.faults import is_out_of_memory
from ...contract.training_data import resize
from ...errors import InputError
from ...progress import note
from ...toolkit.pretrained import WRITE_YOUR_OWN, ModelAddress
from .from_timm import TimmNetwork
from .from_transformers import TransformersNetwork
from .network import Layer, PretrainedNetwork, trial_images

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
        count = self._load(device)
        if layer is not None and layer > count:
            raise InputError(f"{address} has no layer {layer}. Choose from 1 to {count}.")
        self.layer = layer
        spread = sorted({math.ceil(count * depth / 12) for depth in CHOSEN_DEPTHS})
        self.chosen_layers = spread if layer is None else [layer]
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

    @torch.no_grad()
    def _outputs(self, images: Tensor) -> Iterator[tuple[Tensor, list[Layer]]]:
        pixels = PIXELS_AT_ONCE[images.device.type]
        if images.device.type == "cpu" and self.network.patch_size <= LARGEST_STEM:
            pixels = CONVOLVED_PIXELS_ON_CPU
        for some in images.split(max(1, pixels // math.prod(self.shape))):
            given = self._pixels(some).to(self.dtype, memory_format=torch.channels_last)
            features, layers = self.network(given)
            if self.layer is not None:
                features = layers[self.layer - 1].groups()[:, 0]
            yield features.float(), layers

    def _pixels(self, images: Tensor) -> Tensor:
        if self.image_size is not None:
            return self.network.preprocessing.normalised(resize(images, self.shape[0]))
        pixels = self.network.preprocessing.native_view(images)
        if pixels.shape[2:] != self.shape:  # a processor that does not resize
            self._try((pixels.shape[2], pixels.shape[3]), images.device)
        return pixels

    def _load(self, device: torch.device) -> int:
        """Load the network, settle the `shape` of its images by trying it, and count its layers."""
        self.network = self._new_network(device)
        native = self.network.preprocessing.native_shape
        if self.image_size is None:
            return self._try(native, device)
        if not self.network.fixed_size:
            # A whole number of patches, so that no pixels are dropped.
            side = max(1, round(self.image_size / self.network.patch_size)) * self.network.patch_size
            with suppress(InputError):
                return self._try((side, side), device)
            # Swin shrinks its windows for good when it fails, so that network is spoilt.
            self.network = self._new_network(device)
        side = min(native)
        count = self._try((side, side), device)
        if side != self.image_size:
            note(f"{self.address} does not take {self.image_size} px, so it gets those images at {side} px.")
        return count

    def _new_network(self, device: torch.device) -> PretrainedNetwork:
        network = NETWORKS[self.address.library](self.address).eval().requires_grad_(False)
        for module in network.modules():
            if isinstance(module, torch.nn.Conv2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network.to(device, self.dtype)

    @torch.no_grad()
    def _try(self, shape: tuple[int, int], device: torch.device) -> int:
        self.shape = shape
        trials = trial_images(*shape).to(device, self.dtype, memory_format=torch.channels_last)
        try:
            self.network.study(trials)
            _, layers = self.network(trials[:1])
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self.address} cannot serve as an encoder of RGB images of {shape[0]} px ({cause}). "
                f"{WRITE_YOUR_OWN}"
            ) from None
        return len(layers)
