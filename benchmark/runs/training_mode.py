"""Catching modules that a method left in training mode, wherever it keeps them: as they run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.modules.module import register_module_forward_pre_hook

from ..cache.seeding import generator_states
from ..progress import warn


@contextmanager
def embedding_mode(method: str, modules: list[nn.Module]) -> Iterator[None]:
    """An image's features depend on that image alone, so every module runs in eval mode.

    `modules` are switched at once, since a call such as `net.encode(images)` passes no hook.
    """
    switched: list[nn.Module] = []
    names: set[str] = set()

    def switch(module: nn.Module, _: object) -> None:
        if module.training:
            layers = [layer for layer in module.modules() if layer.training]
            names.update(type(layer).__name__ for layer in layers if _drops_out(layer) or _uses_batch(layer))
            switched.extend(layers)
            module.eval()

    with _hooked(switch, switched):
        for module in modules:
            switch(module, None)
        yield
    _note_switched(method, names)


@contextmanager
def predicting_mode(method: str, transductive: bool) -> Iterator[None]:
    """Dropout runs in eval mode. Batch norm may be adapting to the support set, so it is only reported."""
    switched: list[nn.Module] = []
    batch_norms: set[str] = set()

    def switch(module: nn.Module, _: object) -> None:
        if _drops_out(module):
            switched.append(module)
            module.training = False
        elif _uses_batch(module):
            batch_norms.add(type(module).__name__)

    with _hooked(switch, switched):
        yield
    _note_switched(method, {type(module).__name__ for module in switched})
    if batch_norms and not transductive:
        warn(
            f"{method} ran {min(batch_norms)} in training mode as it predicted, so its scores may "
            "depend on other queries and episodes. Call .eval() on it, and run `fewdiv check`."
        )


@contextmanager
def warning_of_draws(method: str) -> Iterator[None]:
    before = generator_states()
    yield
    if generator_states() != before:
        warn(
            f"{method} drew random numbers as it predicted. If a module is still in training mode, "
            "call .eval() on it. `fewdiv check` tells whether the scores depend on them."
        )


@contextmanager
def _hooked(switch: Callable[[nn.Module, object], None], switched: list[nn.Module]) -> Iterator[None]:
    """Call `switch` before each module runs. Afterwards `switched` train again: a user's loop may go on."""
    try:
        with register_module_forward_pre_hook(switch):
            yield
    finally:
        for module in switched:
            module.training = True


def _drops_out(module: nn.Module) -> bool:
    if isinstance(module, _DropoutNd):
        return module.training and module.p > 0
    return isinstance(module, nn.MultiheadAttention | nn.RNNBase) and module.training and module.dropout > 0


def _uses_batch(module: nn.Module) -> bool:
    """Whether it has running statistics, and passes them over."""
    return isinstance(module, _BatchNorm) and module.training and module.track_running_stats


def _note_switched(method: str, layers: set[str]) -> None:
    if layers:
        warn(
            f"{method} left {', '.join(sorted(layers))} in training mode. It was scored in eval "
            "mode; call .eval() once it is trained or loaded."
        )
