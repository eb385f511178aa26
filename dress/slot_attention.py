"""Slot attention: slots compete for the positions of a feature map."""

import torch
from torch import Tensor, nn

from .layers import Position


def _mlp(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))


class SlotAttention(nn.Module):
    def __init__(self, width: int, slots: int, iterations: int) -> None:
        super().__init__()
        self.slots, self.iterations = slots, iterations
        self.prepare = nn.Sequential(Position(width), _mlp(width), nn.LayerNorm(width))
        self.key, self.value = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width, bias=False))
        self.mean, self.log_deviation = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(width))
        self.update, self.refine = nn.GRUCell(width, width), _mlp(width)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))

    def forward(self, features: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Tokens [B, positions, width] to slots [B, slots, width] and masks [B, slots, positions]."""
        features = self.prepare(features)
        keys, values = self.key(features) / features.shape[-1] ** 0.5, self.value(features)
        if noise is None:
            noise = torch.randn(len(features), self.slots, features.shape[-1], device=features.device)
        slots = self.mean + self.log_deviation.exp() * noise
        for _ in range(self.iterations):
            masks = (self.query(slots) @ keys.mT).float().softmax(1)
            weights = masks + 1e-6
            gathered = (weights / weights.sum(-1, keepdim=True)) @ values
            slots = self.update(gathered.flatten(0, 1).to(slots), slots.flatten(0, 1)).view(slots.shape)
            slots = slots + self.refine(slots)
        return self.output(slots), masks
