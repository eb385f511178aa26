"""Residual, attention and position layers for the U-Nets."""

import math
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Layer = TypeVar("Layer", bound=nn.Module)


def conv(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=bias)


def zeroed(layer: Layer) -> Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def sinusoids(times: Tensor, length: int) -> Tensor:
    rates = torch.exp(torch.arange(length // 2, device=times.device) * (-math.log(10_000) / (length // 2)))
    angles = times.float()[:, None] * rates
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def tokens(x: Tensor) -> Tensor:
    """[B, C, H, W] to [B, H * W, C]."""
    return x.flatten(2).mT


class Position(nn.Module):
    """Adds a linear map of (x, y, 1 - x, 1 - y) to the tokens of a square grid."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(4, width)

    def forward(self, x: Tensor) -> Tensor:
        side = math.isqrt(x.shape[1])
        centres = (torch.arange(side, device=x.device) + 0.5) / side
        grid = torch.cartesian_prod(centres, centres).flip(1)
        return x + self.project(torch.cat([grid, 1 - grid], dim=1))


class Residual(nn.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        time_width: int,
        groups: int,
        dropout: float,
        resample: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.resample = resample or nn.Identity()
        self.norm, self.first = nn.GroupNorm(groups, inputs), conv(inputs, outputs)
        self.time = nn.Linear(time_width, outputs)
        self.second = nn.Sequential(
            nn.GroupNorm(groups, outputs), nn.SiLU(), nn.Dropout(dropout), zeroed(conv(outputs, outputs))
        )
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        h = self.first(self.resample(F.silu(self.norm(x)))) + self.time(time)[..., None, None]
        return self.shortcut(self.resample(x)) + self.second(h)


class Attention(nn.Module):
    """From tokens to themselves, or to a context."""

    def __init__(self, width: int, heads: int, context_width: int | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(context_width or width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        parts = self.query(x), *self.key_value(x if context is None else context).chunk(2, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        return self.output(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, groups: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.GroupNorm(groups, width), Attention(width, heads)
        zeroed(self.attention.output)

    def forward(self, x: Tensor, context: Tensor | None) -> Tensor:
        return x + self.attention(tokens(self.norm(x))).mT.reshape(x.shape)


class Transformer(nn.Module):
    """Self-attention, cross-attention to the slots, and a gated feed-forward layer.

    `slim` keeps the cross-attention alone, which is the slots' only way in and a fraction of the cost.
    """

    def __init__(self, width: int, heads: int, groups: int, context_width: int, slim: bool) -> None:
        super().__init__()
        self.slim, self.norm, self.position = slim, nn.GroupNorm(groups, width), Position(width)
        self.cross_norm, self.cross = nn.LayerNorm(width), Attention(width, heads, context_width)
        if not slim:
            self.enter, self.leave = nn.Linear(width, width), nn.Linear(width, width)
            self.own_norm, self.own = nn.LayerNorm(width), Attention(width, heads)
            self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 8 * width))
            self.contract = nn.Linear(4 * width, width)

    def forward(self, x: Tensor, context: Tensor | None) -> Tensor:
        h = tokens(self.norm(x))
        if self.slim:
            return x + self.cross(self.cross_norm(self.position(h)), context).mT.reshape(x.shape)
        h = self.enter(h)
        h = h + self.own(self.own_norm(self.position(h)))
        h = h + self.cross(self.cross_norm(self.position(h)), context)
        value, gate = self.expand(h).chunk(2, dim=-1)
        return x + self.leave(h + self.contract(value * F.gelu(gate))).mT.reshape(x.shape)
