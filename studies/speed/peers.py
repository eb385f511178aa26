"""The meta-step written with other libraries, for those that are installed."""

from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv.toolkit import AdaptationOptions

Episode = tuple[Tensor, Tensor, Tensor, Tensor]


def _network(options: AdaptationOptions, ways: int) -> nn.Module:
    width = options.width
    layers: list[nn.Module] = []
    for inputs in (3, width, width, width):
        norm = nn.BatchNorm2d(width, track_running_stats=False)
        layers += [nn.Conv2d(inputs, width, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(width * (options.image_size // 16) ** 2, ways))


def _higher_task(network: nn.Module, options: AdaptationOptions, task: Episode) -> None:
    import higher

    support, labels, query, answers = task
    sgd = torch.optim.SGD(network.parameters(), options.inner_lr)
    with higher.innerloop_ctx(network, sgd, copy_initial_weights=False) as (adapting, inner):
        for _ in range(options.inner_steps):
            inner.step(F.cross_entropy(adapting(support), labels))
        F.cross_entropy(adapting(query), answers).backward()


def _torchopt_task(network: nn.Module, options: AdaptationOptions, task: Episode) -> None:
    import torchopt

    support, labels, query, answers = task
    start = torchopt.extract_state_dict(network)
    inner = torchopt.MetaSGD(network, options.inner_lr)
    for _ in range(options.inner_steps):
        inner.step(F.cross_entropy(network(support), labels))
    F.cross_entropy(network(query), answers).backward()
    torchopt.recover_state_dict(network, start)


def peer_steps(options: AdaptationOptions, ways: int, episodes: Episode) -> dict[str, Callable[[], object]]:
    def step_of(task: Callable[[nn.Module, AdaptationOptions, Episode], None]) -> Callable[[], None]:
        network = _network(options, ways).to(episodes[0].device)
        optimizer = torch.optim.Adam(network.parameters())

        def step() -> None:
            optimizer.zero_grad()
            for each in zip(*episodes, strict=True):
                task(network, options, each)
            optimizer.step()

        return step

    tasks = {"higher": _higher_task, "torchopt": _torchopt_task}
    return {name: step_of(task) for name, task in tasks.items() if find_spec(name)}
