"""Residual, position and attention layers for the U-Nets and for LSD's slots."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def conv(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    """A padded 3 x 3 convolution."""
    return nn.Conv2d(inputs, outputs, kernel_size=3, stride=stride, padding=1, bias=bias)


def start_at_zero(layer: nn.Module) -> None:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)


def sinusoids(times: Tensor, length: int) -> Tensor:
    """Embed diffusion times [B] as [B, length] cosines and sines of geometrically spaced frequencies."""
    half = length // 2
    frequencies = torch.exp(torch.arange(half, device=times.device) * (-math.log(10_000) / half))
    angles = times[:, None] * frequencies
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def to_tokens(feature_map: Tensor) -> Tensor:
    """Turn a feature map [B, C, H, W] into tokens [B, H * W, C]."""
    return feature_map.flatten(2).mT


def add_tokens(feature_map: Tensor, tokens: Tensor) -> Tensor:
    """Add tokens [B, H * W, C] to a feature map [B, C, H, W]."""
    return feature_map + tokens.mT.reshape(feature_map.shape)


class Position(nn.Module):
    """Adds a linear map of (x, y, 1 - x, 1 - y) to the tokens of a square grid."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(4, width)

    def forward(self, tokens: Tensor) -> Tensor:
        side = math.isqrt(tokens.shape[1])
        centres = (torch.arange(side, dtype=self.project.weight.dtype, device=tokens.device) + 0.5) / side
        grid = torch.cartesian_prod(centres, centres).flip(1)
        return tokens + self.project(torch.cat([grid, 1 - grid], dim=1))


class Residual(nn.Module):
    """Two convolutions beside a shortcut, with the diffusion time added between them."""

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
        self.norm = nn.GroupNorm(groups, inputs)
        self.first = conv(inputs, outputs)
        self.time = nn.Linear(time_width, outputs)
        self.second = nn.Sequential(
            nn.GroupNorm(groups, outputs), nn.SiLU(), nn.Dropout(dropout), conv(outputs, outputs)
        )
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        hidden = F.silu(self.norm(x))
        hidden = self.first(self.resample(hidden))
        hidden = hidden + self.time(time)[..., None, None]
        return self.shortcut(self.resample(x)) + self.second(hidden)


class Attention(nn.Module):
    """Lets tokens attend to each other, or to a context."""

    def __init__(self, width: int, heads: int, context_width: int | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(context_width or width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, tokens: Tensor, context: Tensor | None = None) -> Tensor:
        if context is None:
            context = tokens
        query = self._by_head(self.query(tokens))
        key, value = self.key_value(context).chunk(2, dim=-1)
        attended = F.scaled_dot_product_attention(query, self._by_head(key), self._by_head(value))
        return self.output(attended.transpose(1, 2).flatten(2))

    def _by_head(self, tokens: Tensor) -> Tensor:
        """Share tokens [B, tokens, width] among the heads, as [B, heads, tokens, width / heads]."""
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class SelfAttention(nn.Module):
    """Attention among the positions of a feature map. It takes a context only to stand for `Transformer`."""

    def __init__(self, width: int, heads: int, groups: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(groups, width)
        self.attention = Attention(width, heads)

    def forward(self, x: Tensor, context: Tensor | None) -> Tensor:
        return add_tokens(x, self.attention(to_tokens(self.norm(x))))


class Transformer(nn.Module):
    """Self-attention, cross-attention to the slots, and a gated feed-forward layer.

    `slim` keeps the cross-attention alone, which is the slots' only way in and a fraction of the cost.
    """

    def __init__(self, width: int, heads: int, groups: int, context_width: int, slim: bool) -> None:
        super().__init__()
        self.slim = slim
        self.norm = nn.GroupNorm(groups, width)
        self.position = Position(width)
        self.cross_norm = nn.LayerNorm(width)
        self.cross = Attention(width, heads, context_width)
        if not slim:
            self.enter = nn.Linear(width, width)
            self.leave = nn.Linear(width, width)
            self.self_norm = nn.LayerNorm(width)
            self.self_attention = Attention(width, heads)
            self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 8 * width))
            self.contract = nn.Linear(4 * width, width)

    def forward(self, x: Tensor, context: Tensor | None) -> Tensor:
        tokens = to_tokens(self.norm(x))
        if self.slim:
            return add_tokens(x, self._read_context(tokens, context))
        tokens = self.enter(tokens)
        tokens = tokens + self.self_attention(self.self_norm(self.position(tokens)))
        tokens = tokens + self._read_context(tokens, context)
        value, gate = self.expand(tokens).chunk(2, dim=-1)
        tokens = tokens + self.contract(value * F.gelu(gate))
        return add_tokens(x, self.leave(tokens))

    def _read_context(self, tokens: Tensor, context: Tensor | None) -> Tensor:
        return self.cross(self.cross_norm(self.position(tokens)), context)


def _mlp(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))


class SlotAttention(nn.Module):
    """Slots compete for the positions of a feature map (Locatello et al., 2020)."""

    def __init__(self, width: int, iterations: int) -> None:
        super().__init__()
        self.iterations = iterations
        self.prepare = nn.Sequential(Position(width), _mlp(width), nn.LayerNorm(width))
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width, bias=False))
        self.mean = nn.Parameter(torch.zeros(width))
        self.log_deviation = nn.Parameter(torch.zeros(width))
        self.update = nn.GRUCell(width, width)
        self.refine = _mlp(width)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))

    def forward(self, tokens: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Group tokens [B, positions, width] into slots [B, slots, width] by masks [B, slots, positions].

        The slots start from `noise`, which is standard normal and has their shape.
        """
        tokens = self.prepare(tokens)
        keys = self.key(tokens) / tokens.shape[-1] ** 0.5
        values = self.value(tokens)
        slots = self.mean + self.log_deviation.exp() * noise
        for _ in range(self.iterations):
            logits = self.query(slots) @ keys.mT
            masks = logits.softmax(1, dtype=slots.dtype)
            weights = masks + 1e-6
            weights = weights / weights.sum(-1, keepdim=True)
            gathered = (weights @ values).to(slots)
            slots = self.update(gathered.flatten(0, 1), slots.flatten(0, 1)).view(slots.shape).to(slots)
            slots = slots + self.refine(slots)
        return self.output(slots), masks
