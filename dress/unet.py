"""The U-Net behind FDAE's denoiser, and behind LSD's backbone and denoiser."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import Residual, SelfAttention, Transformer, conv, sinusoids


@dataclass(frozen=True)
class UNetShape:
    widths: tuple[int, ...]  # one a level, from the finest
    blocks: int  # a level going down; one more going up
    groups: int  # of the group norms
    attend_at: tuple[int, ...] = ()  # levels; the middle counts as level len(widths)
    head_width: int = 64
    heads: int | None = None  # a fixed number, in place of `head_width`
    dropout: float = 0.0
    residual_resampling: bool = False
    slim_transformers: bool = False


class _Block(nn.Module):
    def __init__(self, residual: Residual, attention: nn.Module | None = None) -> None:
        super().__init__()
        self.residual, self.attention = residual, attention

    def forward(self, x: Tensor, time: Tensor, context: Tensor | None) -> Tensor:
        x = self.residual(x, time)
        return x if self.attention is None else self.attention(x, context)


class _ConvResample(nn.Module):
    def __init__(self, width: int, up: bool) -> None:
        super().__init__()
        self.up, self.conv = up, conv(width, width, stride=1 if up else 2)

    def forward(self, x: Tensor, time: Tensor, context: Tensor | None) -> Tensor:
        return self.conv(F.interpolate(x, scale_factor=2) if self.up else x)


class UNet(nn.Module):
    """From `shape.widths[0]` channels to `outputs`. With `context_width` its attention reads a context."""

    def __init__(self, shape: UNetShape, outputs: int, context_width: int | None = None) -> None:
        super().__init__()
        self.shape, self.context_width = shape, context_width
        width, last = shape.widths[0], len(shape.widths) - 1
        self.time = nn.Sequential(
            nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, 4 * width), nn.SiLU()
        )
        self.down, self.up, skips = nn.ModuleList(), nn.ModuleList(), [width]
        for level, target in enumerate(shape.widths):
            for _ in range(shape.blocks):
                self.down.append(self._block(width, target, level))
                skips.append(width := target)
            if level < last:
                self.down.append(self._resample(width, up=False))
                skips.append(width)
        self.middle = nn.ModuleList([self._block(width, width, last + 1), self._block(width, width, None)])
        self.takes_skip: list[bool] = []
        for level, target in reversed(list(enumerate(shape.widths))):
            for _ in range(shape.blocks + 1):
                self.up.append(self._block(width + skips.pop(), target, level))
                self.takes_skip.append(True)
                width = target
            if level:
                self.up.append(self._resample(width, up=True))
                self.takes_skip.append(False)
        self.output = nn.Sequential(nn.GroupNorm(shape.groups, width), nn.SiLU(), conv(width, outputs))

    def _residual(self, inputs: int, outputs: int, resample: partial | None = None) -> Residual:
        return Residual(
            inputs, outputs, 4 * self.shape.widths[0], self.shape.groups, self.shape.dropout, resample
        )

    def _block(self, inputs: int, outputs: int, level: int | None) -> _Block:
        shape, residual = self.shape, self._residual(inputs, outputs)
        if level not in shape.attend_at:
            return _Block(residual)
        heads = shape.heads or outputs // shape.head_width
        if self.context_width is None:
            return _Block(residual, SelfAttention(outputs, heads, shape.groups))
        return _Block(
            residual, Transformer(outputs, heads, shape.groups, self.context_width, shape.slim_transformers)
        )

    def _resample(self, width: int, up: bool) -> nn.Module:
        if not self.shape.residual_resampling:
            return _ConvResample(width, up)
        resample = partial(F.interpolate, scale_factor=2) if up else partial(F.avg_pool2d, kernel_size=2)
        return _Block(self._residual(width, width, resample))

    def forward(self, x: Tensor, times: Tensor, context: Tensor | None = None) -> Tensor:
        time, skips = self.time(sinusoids(times, self.shape.widths[0])), [x]
        for block in self.down:
            skips.append(x := block(x, time, context))
        for block in self.middle:
            x = block(x, time, context)
        for block, takes_skip in zip(self.up, self.takes_skip, strict=True):
            x = block(torch.cat([x, skips.pop()], dim=1) if takes_skip else x, time, context)
        return self.output(x)
