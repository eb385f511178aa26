"""The four-block network, run for many tasks at once, each with parameters of its own."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .blocks import Block, FirstBlock, Parameters, Patches

BLOCKS = 4
BODY = 3 * BLOCKS  # how many of the parameter tensors come before the head's two


@dataclass(frozen=True)
class Network:
    """The layout of one flat parameter vector: weight, scale and shift a block, then the linear head."""

    image_size: int
    width: int
    ways: int

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        shapes: list[tuple[int, ...]] = []
        for inputs in (3, *[self.width] * (BLOCKS - 1)):
            shapes += [(self.width, inputs, 3, 3), (self.width,), (self.width,)]
        return [*shapes, (self.ways, self.width * (self.image_size >> BLOCKS) ** 2), (self.ways,)]

    def split(self, flat: Tensor) -> Parameters:
        pieces = flat.split([math.prod(shape) for shape in self.shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def initial(self) -> Tensor:
        """Xavier-uniform weights, scales uniform in [0, 1), and zero shifts and biases."""
        flat = torch.zeros(sum(math.prod(shape) for shape in self.shapes))
        parts = self.split(flat)
        for weight in parts[::3]:
            torch.nn.init.xavier_uniform_(weight)
        for scale in parts[1:BODY:3]:
            scale.uniform_()
        return flat

    def per_task(self, flat: Tensor, tasks: int) -> Parameters:
        """A copy for each task, stacked along each tensor's first axis."""
        return [part.repeat(tasks, *[1] * (part.ndim - 1)) for part in self.split(flat)]

    def summed(self, per_task: Parameters, tasks: int) -> Tensor:
        """The flat sum over tasks."""
        return torch.cat([part.reshape(tasks, -1) for part in per_task], dim=1).sum(0)


class Body:
    """A pass through the blocks. `features` is [tasks, images, length]; see `blocks` for the methods."""

    def __init__(self, patches: Patches, parameters: Parameters) -> None:
        self.tasks = patches.tasks
        self.first, self.rest = FirstBlock(patches, *parameters[:3]), []
        x = self.first.output
        for start in range(3, BODY, 3):
            weight, scale, shift = parameters[start : start + 3]
            self.rest.append(Block(x, weight, scale, shift, patches.reference))
            x = self.rest[-1].output
        self.features = self._flatten(x)

    def _flatten(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), self.tasks, -1).transpose(0, 1)

    def _unflatten(self, g_features: Tensor) -> Tensor:
        g = g_features.transpose(0, 1).reshape(self.rest[-1].output.shape)
        return g.contiguous(memory_format=torch.channels_last)

    def backward(self, g_features: Tensor) -> Parameters:
        g, later = self._unflatten(g_features), list[Tensor]()
        for block in reversed(self.rest):
            g, own = block.backward(g)
            later = own + later
        return self.first.backward(g) + later

    def tangent(self, direction: Parameters) -> Tensor:
        d_x = self.first.tangent(*direction[:3])
        for start, block in zip(range(3, BODY, 3), self.rest, strict=True):
            d_x = block.tangent(d_x, *direction[start : start + 3])
        return self._flatten(d_x)

    def tangent_backward(self, dg_features: Tensor) -> Parameters:
        dg, later = self._unflatten(dg_features), list[Tensor]()
        for block in reversed(self.rest):
            dg, own = block.tangent_backward(dg)
            later = own + later
        return self.first.tangent_backward(dg) + later


class Classifier:
    """A pass through the whole network. Only the last `scored` images of each task get `logits`."""

    def __init__(self, patches: Patches, parameters: Parameters, scored: int) -> None:
        self.body = Body(patches, parameters)
        self.skipped = self.body.features.shape[1] - scored
        self.features = self.body.features[:, self.skipped :]
        self.weight, bias = self._head(parameters)
        self.logits = torch.baddbmm(bias, self.features, self.weight.mT)

    def _head(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        tasks, _, length = self.features.shape
        return parameters[BODY].view(tasks, -1, length), parameters[BODY + 1].view(tasks, 1, -1)

    def gradient(self, targets: Tensor) -> Parameters:
        """Of each task's mean cross-entropy; `targets` is one-hot."""
        self.probabilities = self.logits.softmax(-1)
        self.g_logits = g = (self.probabilities - targets) / targets.shape[1]
        g_features = g @ self.weight
        if self.skipped:
            g_features = torch.nn.functional.pad(g_features, (0, 0, self.skipped, 0))
        return [*self.body.backward(g_features), (g.mT @ self.features).flatten(0, 1), g.sum(1).flatten()]

    def hessian_times(self, direction: Parameters) -> Parameters:
        """Of the loss that `gradient` was called for."""
        d_features, (d_weight, d_bias) = self.body.tangent(direction), self._head(direction)
        d_logits = torch.baddbmm(d_bias, d_features, self.weight.mT).baddbmm_(self.features, d_weight.mT)
        p, g = self.probabilities, self.g_logits
        dg = p * (d_logits - (p * d_logits).sum(-1, keepdim=True)) / p.shape[1]
        dg_weight = dg.mT @ self.features + g.mT @ d_features
        body = self.body.tangent_backward(dg @ self.weight + g @ d_weight)
        return [*body, dg_weight.flatten(0, 1), dg.sum(1).flatten()]
