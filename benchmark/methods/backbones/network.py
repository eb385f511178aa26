"""What a backbone looks like once it is loaded, whichever library it came from: its input and its layers.

Which of a transformer's tokens are an image's patches is found by changing one quarter of it at a time.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from ...toolkit.choose import pooled_regions

TRIAL_COLOUR = (60, 120, 200)
TRIAL_SIZE = 224
# Of the largest change. A token that changes by less has not seen the image.
ROUNDING = 1e-3


class Preprocessing:
    """The processor itself gives the native view. At any other size, only what it does to colours is done.

    That is measured on flat pictures, since each family has its own settings for it.
    """

    def __init__(self, processor: Callable[[list[Image.Image]], Tensor]) -> None:
        self.processor = processor  # the library's own code, from pictures to the pixels that its model takes
        colours = [(0, 0, 0), (255, 255, 255), TRIAL_COLOUR]
        pixels = processor([Image.new("RGB", (TRIAL_SIZE, TRIAL_SIZE), colour) for colour in colours])
        if pixels.shape[:2] != (3, 3) or pixels.ndim != 4:
            raise ValueError(f"it turns a picture into {list(pixels.shape[1:])}, not [3, height, width].")
        height, width = pixels.shape[2:]
        self.native_shape = height, width

        black, white, coloured = pixels[:, :, height // 2, width // 2].double()
        self.deviation = _as_published(1 / (white - black))
        self.mean = _as_published(-black / (white - black))
        found = 255 * (coloured - black) / (white - black)
        distances, channels = (found[:, None] - torch.tensor(TRIAL_COLOUR)).abs().min(1)
        if not distances.max() < 0.5:
            raise ValueError("it does more to colours than to scale and reorder them.")
        self.channels = channels.tolist()  # MobileViT takes BGR

    def native_view(self, images: Tensor) -> Tensor:
        """Images [N, 3, H, W] in [0, 1], as the processor gives them to the model."""
        pixels = (images * 255).round().byte().movedim(1, -1).cpu().numpy()
        return self.processor([Image.fromarray(each) for each in pixels]).to(images.device)

    def normalised(self, images: Tensor) -> Tensor:
        mean = images.new_tensor(self.mean).view(-1, 1, 1)
        deviation = images.new_tensor(self.deviation).view(-1, 1, 1)
        return (images[:, self.channels] - mean) / deviation


def _as_published(values: Tensor) -> list[float]:
    """Without the rounding errors of the measurement, so that 0.485 is 0.485 on every machine."""
    return [float(f"{value:.6g}") for value in values.tolist()]


class Layer(NamedTuple):
    """The output of one block of a transformer, or of one stage of a convolutional network."""

    patches: Tensor  # [N, H, W, channels]
    class_token: Tensor | None = None  # [N, channels]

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
    fixed_size = False  # its library says that it takes images of its native size only

    def study(self, trials: Tensor) -> None:
        """Find out how to read the model's outputs for images of the size of `trial_images`, or raise."""
        raise NotImplementedError


def trial_images(height: int, width: int) -> Tensor:
    """[5, 3, height, width], normalised: a blank image, then one with noise in each quarter, row by row."""
    noise = torch.randn(3, height, width, generator=torch.Generator().manual_seed(0))
    rows = slice(height // 2), slice(height // 2, None)
    columns = slice(width // 2), slice(width // 2, None)
    images = torch.zeros(5, 3, height, width)
    for image, (row, column) in zip(images[1:], itertools.product(rows, columns), strict=True):
        image[:, row, column] = noise[:, row, column]
    return images


def find_patches(states: Iterable[Tensor]) -> dict[int, slice]:
    """Where the square of patches lies, by the number of tokens in a state [5, tokens, channels].

    The states are those of the trial images, in the network's order. Blocks keep their tokens in place, so
    the earliest state of each length tells.
    """
    found = {}
    side = 0
    for tokens in states:
        count = tokens.shape[1]
        if count in found:
            continue
        changes = (tokens[1:] - tokens[0]).float().norm(dim=-1)
        # Before the first block only patches depend on the image. Later, a class token before them does too.
        seeing = torch.nonzero(changes.amax(0) > ROUNDING * changes.max())[:, 0].tolist()
        earlier_side, side = side, math.isqrt(len(seeing))
        refusal = ValueError(f"no square of patches can be confirmed among a layer's {count} tokens")
        if side == 0 or seeing[-1] - seeing[0] > side**2:
            raise refusal
        found[count] = slice(seeing[-1] + 1 - side**2, seeing[-1] + 1)
        # A later stage has mixed the whole image into every token, but halves the square before it.
        is_halved = side == math.ceil(earlier_side / 2)
        if not is_halved and not _is_in_rows(changes[:, found[count]].unflatten(1, (side, side))):
            raise refusal
    return found


def _is_in_rows(changes: Tensor) -> bool:
    """Whether each quarter of the square responds most to its own quarter of the image."""
    by_quarter = F.adaptive_avg_pool2d(changes, 2).flatten(1)
    return changes.shape[-1] == 1 or by_quarter.argmax(0).tolist() == [0, 1, 2, 3]
