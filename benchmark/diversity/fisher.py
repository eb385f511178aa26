"""A task's Task2Vec embedding: the diagonal Fisher information of a probe, once a head is fitted to it.

An embedding has one number for each output filter of each weight, batch-norm scales included: the mean over
that filter's weights, for one example. Biases and the head have none.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BATCH = 64
CLASSES_AT_ONCE = 2  # each holds a gradient for every activation
HEAD_STEPS, HEAD_RATE, HEAD_DECAY = 1560, 4e-4, 1e-4

Norm = nn.BatchNorm1d | nn.BatchNorm2d


def _layers(probe: nn.Module) -> list[Any]:
    return [module for module in probe.modules() if isinstance(module, nn.Conv2d | nn.Linear | Norm)]


@torch.no_grad()
def fit_head(head: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """Adam on the cross-entropy, in batches drawn with replacement."""
    optimizer = torch.optim.Adam(head.parameters(), HEAD_RATE, weight_decay=HEAD_DECAY, fused=True)
    targets = F.one_hot(labels, head.out_features).to(features)
    for rows in torch.randint(len(features), (HEAD_STEPS, BATCH)).to(features.device):
        batch = features[rows]
        error = (head(batch).softmax(-1) - targets[rows]) / BATCH
        head.weight.grad, head.bias.grad = error.T @ batch, error.sum(0)
        optimizer.step()


@torch.enable_grad()
def sampled_fisher(
    probe: nn.Module, head: nn.Module, inputs: Tensor, batches: int, batch_size: int = BATCH
) -> Tensor:
    """As published: squared gradients of batches whose labels are drawn from the model's own softmax."""
    weights = [layer.weight for layer in _layers(probe)]
    total = inputs.new_zeros(sum(map(len, weights)))
    for _ in range(batches):
        logits = head(probe(inputs[torch.randint(len(inputs), (batch_size,))]))
        drawn = torch.multinomial(logits.detach().softmax(-1), 1)[:, 0]
        gradients = torch.autograd.grad(F.cross_entropy(logits, drawn), weights)
        total += torch.cat([gradient.square().reshape(len(gradient), -1).mean(1) for gradient in gradients])
    return total * batch_size / batches


@torch.enable_grad()
def exact_fisher(probe: nn.Module, head: nn.Module, inputs: Tensor) -> Tensor:
    """The expectation over examples and labels, in one backward pass a class.

    Batch norm is held at the statistics of `inputs`, so that each example has a gradient of its own.
    """
    layers = _layers(probe)
    with _frozen_statistics(probe, inputs), _recorded(layers) as seen:
        log_chances = head(probe(inputs)).log_softmax(-1)
    outputs, roots = [seen[layer][1] for layer in layers], (log_chances.detach() / 2).exp()
    total = inputs.new_zeros(sum(len(layer.weight) for layer in layers))
    for classes in (roots * log_chances).sum(0).split(CLASSES_AT_ONCE):
        by_class = [torch.autograd.grad(weighted, outputs, retain_graph=True) for weighted in classes]
        total += torch.cat(
            [
                _squared_gradients(layer, seen[layer][0], torch.stack(gradients, 1))
                for layer, *gradients in zip(layers, *by_class, strict=True)
            ]
        )
    return total / len(inputs)


@torch.no_grad()
def _squared_gradients(layer: Any, x: Tensor, g: Tensor) -> Tensor:
    """For each filter, from its input [examples, ...] and output gradients [examples, classes, ...]."""
    examples, classes, filters = g.shape[:3]
    g = g.reshape(examples, classes, filters, -1)
    if isinstance(layer, Norm):
        x = F.batch_norm(x, layer.running_mean, layer.running_var, eps=layer.eps)
        return (g * x.reshape(examples, 1, filters, -1)).sum(-1).square().sum((0, 1))
    if isinstance(layer, nn.Linear):
        x = x.unsqueeze(-1)
    else:
        x = F.unfold(x, layer.kernel_size, layer.dilation, layer.padding, layer.stride)
    length, places = x.shape[1:]
    g = g.flatten(1, 2)
    # |g xᵀ|² = g (xᵀx) gᵀ, which spares the deep layers their examples' large weight gradients.
    squares = (g @ (x.mT @ x)) * g if places < length else (g @ x.mT).square()
    return squares.sum(-1).view(-1, filters).sum(0).clamp_min(0) / length


@contextmanager
def _frozen_statistics(probe: nn.Module, inputs: Tensor) -> Iterator[None]:
    norms = [layer for layer in _layers(probe) if isinstance(layer, Norm)]
    with torch.no_grad(), _recorded(norms) as seen:
        probe(inputs)
    for norm in norms:
        by_channel = seen[norm][0].movedim(1, -1).reshape(-1, norm.num_features)
        norm.running_var, norm.running_mean = torch.var_mean(by_channel, 0, correction=0)
    probe.eval()
    try:
        yield
    finally:
        probe.train()


@contextmanager
def _recorded(layers: list[Any]) -> Iterator[dict[nn.Module, tuple[Tensor, Tensor]]]:
    """Each layer's input and output."""
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    hooks = [
        layer.register_forward_hook(lambda module, given, output: seen.update({module: (given[0], output)}))
        for layer in layers
    ]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()


def embed_task(probe: nn.Module, inputs: Tensor, labels: Tensor, batches: int | None = None) -> Tensor:
    """Exact, or from that many sampled batches. `probe` is in training mode and keeps its weights."""
    with torch.no_grad():
        features = probe(inputs)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # the head's start is a part of the fixed probe
        head = nn.Linear(features.shape[1], int(labels.max()) + 1).to(features)
    if not batches:
        # The published random start makes the embedding depend on the order of the classes.
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
    fit_head(head, features, labels)
    return sampled_fisher(probe, head, inputs, batches) if batches else exact_fisher(probe, head, inputs)
