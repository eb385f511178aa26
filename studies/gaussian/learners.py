"""MAML and USL on one small network: 1 → 128 → 128 → head, with batch norm and ReLU."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv.baselines.usl import logistic_scores
from fewdiv.progress import track

from .classes import CLASSES, EXAMPLES, WAYS, Classes, Episodes

HIDDEN = 128
RATE, INNER_RATE, INNER_STEPS = 0.001, 0.1, 5
META_BATCH, BATCH = 8, 32
EPISODES_AT_ONCE = 25


def body() -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs in (1, HIDDEN):
        layers += [nn.Linear(inputs, HIDDEN, bias=False), nn.BatchNorm1d(HIDDEN), nn.ReLU()]
    return nn.Sequential(*layers)


def classifier(classes: int) -> nn.Sequential:
    return nn.Sequential(body(), nn.Linear(HIDDEN, classes))


def _per_task(network: nn.Module, tasks: int) -> list[Tensor]:
    return [parameter.expand(tasks, *parameter.shape) for parameter in network.parameters()]


def _features(parameters: list[Tensor], x: Tensor) -> Tensor:
    """`body` for values [tasks, examples, 1], with parameters and batch statistics for each task."""
    for weight, scale, shift in (parameters[:3], parameters[3:6]):
        x = x @ weight.mT
        x = x - x.mean(1, keepdim=True)
        gain = scale[:, None] * (x.square().mean(1, keepdim=True) + 1e-5).rsqrt()
        x = F.relu(torch.addcmul(shift[:, None], x, gain))
    return x


def _logits(parameters: list[Tensor], x: Tensor) -> Tensor:
    return torch.baddbmm(parameters[7][:, None], _features(parameters, x), parameters[6].mT)


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Each task's mean, summed over tasks."""
    return F.cross_entropy(logits.flatten(0, 1), labels.repeat(len(logits))) * len(logits)


def adapted_logits(
    network: nn.Module, support: Tensor, labels: Tensor, query: Tensor, steps: int, second_order: bool
) -> Tensor:
    parameters = _per_task(network, len(support))
    for _ in range(steps):
        loss = _loss(_logits(parameters, support), labels)
        gradients = torch.autograd.grad(loss, parameters, create_graph=second_order)
        parameters = [each.sub(g, alpha=INNER_RATE) for each, g in zip(parameters, gradients, strict=True)]
    return _logits(parameters, query)


def _trained(network: nn.Sequential, name: str, steps: int, loss: Callable[[], Tensor]) -> nn.Sequential:
    optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)
    with track(name, steps) as advance:
        for _ in range(steps):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
            advance(1)
    return network


def train_maml(classes: Classes, steps: int) -> nn.Sequential:
    network = classifier(WAYS)

    def loss() -> Tensor:
        drawn = classes.episodes(META_BATCH)
        logits = adapted_logits(network, drawn.support, drawn.labels, drawn.query, INNER_STEPS, True)
        return _loss(logits, drawn.answers) / META_BATCH

    return _trained(network, "MAML", steps, loss)


def train_usl(classes: Classes, steps: int) -> nn.Sequential:
    network = classifier(CLASSES)

    def loss() -> Tensor:
        labels, places = torch.randint(CLASSES, (BATCH,)), torch.randint(EXAMPLES, (BATCH,))
        return F.cross_entropy(network(classes.values[labels, places, None]), labels)

    return _trained(network, "USL", steps, loss)


def _in_parts(episodes: Episodes, score: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    parts = zip(episodes.support.split(EPISODES_AT_ONCE), episodes.query.split(EPISODES_AT_ONCE), strict=True)
    return torch.cat([score(*part).detach() for part in parts])


def maml_scores(network: nn.Module, episodes: Episodes, steps: int) -> Tensor:
    return _in_parts(
        episodes,
        lambda support, query: adapted_logits(network, support, episodes.labels, query, steps, False),
    )


@torch.no_grad()
def usl_scores(network: nn.Module, episodes: Episodes) -> Tensor:
    def score(support: Tensor, query: Tensor) -> Tensor:
        known, asked = (_features(_per_task(network, len(support)), values) for values in (support, query))
        return logistic_scores(known, episodes.labels.expand(len(known), -1), asked)

    return _in_parts(episodes, score)
