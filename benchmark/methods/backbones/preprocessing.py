"""What a pretrained model's own processor does to a square image."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...contract.images import to_images


@dataclass(frozen=True)
class Preprocessing:
    mean: tuple[float, ...]  # of each channel, for pixels in [0, 1]
    deviation: tuple[float, ...]
    resized: int  # the side that an image is resized to
    resample: Image.Resampling
    margin: int  # what the centre crop then cuts off at the top and left
    native_size: int  # the side of that crop

    def native_view(self, images: Tensor) -> Tensor:
        """Images [N, 3, H, W] in [0, 1], resized and cropped as the model's processor would."""
        if images.shape[-1] != self.resized:
            # With Pillow, since torch's filters round otherwise.
            pixels = (images * 255).round().byte().movedim(1, -1).cpu().numpy()
            size = self.resized, self.resized
            pictures = [Image.fromarray(each).resize(size, self.resample) for each in pixels]
            resized = np.stack([np.asarray(picture) for picture in pictures])
            images = to_images(torch.from_numpy(resized).to(images.device))
        kept = slice(self.margin, self.margin + self.native_size)
        return images[..., kept, kept]

    def normalised(self, images: Tensor) -> Tensor:
        mean = images.new_tensor(self.mean).view(-1, 1, 1)
        deviation = images.new_tensor(self.deviation).view(-1, 1, 1)
        return (images - mean) / deviation
