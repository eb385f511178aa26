"""A learner that takes no gradient steps: a transformer reads the whole episode."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..contract.options import Count
from ..toolkit.heads import class_means
from .base import MetaLearner, MetaOptions

HEAD_LENGTH = 32


class InContext(MetaLearner):
    """In-context learning on frozen features, after CAML (Fifty et al., 2024).

    Each image is a token of its features and its label, if it has one. Every token attends to the support's,
    and to no query's. A query's logits are its output's products with each class's mean output.
    """

    @dataclass(kw_only=True)
    class Options(MetaOptions):
        layers: Count = 2  # Of the transformer.
        attention_heads: Count = 4  # Of each layer. A token has 32 numbers for each.

    presets = {"quick": {"meta_steps": 200, "meta_batch": 16}, "long": {"meta_steps": 2000}}
    freezes_network = True

    def build(self) -> None:
        heads = self.options.attention_heads
        width = heads * HEAD_LENGTH
        self.embed = nn.Linear(self.length, width, bias=False)
        self.label_tokens = nn.Parameter(0.02 * torch.randn(self.ways, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0, batch_first=True, norm_first=True)
            for _ in range(self.options.layers)
        )

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        shown, targets = support.shape[1], self.targets(labels)
        features = self.features(torch.cat([support, query], dim=1))
        tokens = self.embed(features - features[:, :shown].mean(1, keepdim=True))
        tokens = F.layer_norm(tokens, tokens.shape[-1:])
        tokens = tokens + F.pad(targets @ self.label_tokens, (0, 0, 0, query.shape[1]))
        is_query = torch.arange(tokens.shape[1], device=tokens.device) >= shown
        for layer in self.layers:
            tokens = layer(tokens, src_mask=is_query.expand(len(is_query), -1))
        return tokens[:, shown:] @ class_means(tokens[:, :shown], targets).mT / tokens.shape[-1] ** 0.5
