"""A ResNet with basic blocks, for encoders that are trained from scratch."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from .training import recomputed


def _conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _conv_norm(inputs, outputs, 3, stride)
        self.second = _conv_norm(outputs, outputs, 3, 1)
        self.shortcut: nn.Module = nn.Identity()
        if stride != 1 or inputs != outputs:
            self.shortcut = _conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class ResNet(nn.Module):
    """A ResNet (He et al., 2016) that gives `length` pooled features. The defaults are ResNet-18.

    Args:
        width: The channels of the first stage. Each later stage doubles them, and halves the side.
        depths: The blocks in each stage.
        small_images: Halve the input once, not twice, before the first stage.
        recompute_stem: In training, do not keep the activations before that stage, which are the largest.

    Example:
        >>> ResNet(width=8, depths=(1, 1), small_images=True)(torch.rand(4, 3, 32, 32)).shape
        torch.Size([4, 16])
    """

    def __init__(
        self,
        width: int = 64,
        depths: Sequence[int] = (2, 2, 2, 2),
        small_images: bool = False,
        recompute_stem: bool = False,
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = [_conv_norm(3, width, 3 if small_images else 7, 2), nn.ReLU()]
        if not small_images:
            layers.append(nn.MaxPool2d(3, 2, 1))
        self.stem_layers = len(layers)
        self.recompute_stem = recompute_stem
        self.length = width
        for stage, depth in enumerate(depths):
            outputs = width * 2**stage
            for block in range(depth):
                stride = 2 if stage > 0 and block == 0 else 1
                layers.append(BasicBlock(self.length, outputs, stride))
                self.length = outputs
        self.layers = nn.Sequential(*layers)

    def forward(self, images: Tensor) -> Tensor:
        if self.recompute_stem and self.training:
            x = recomputed(self.layers[: self.stem_layers], images)
            return self.layers[self.stem_layers :](x).mean((2, 3))
        return self.layers(images).mean((2, 3))
