"""Running any method in float64, where no processor's rounding is large enough to tip a cluster or a ReLU."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
_CASTS = (Tensor.half, Tensor.bfloat16, Tensor.float)
# Their results decide among values, in torch or in Python.
_DECIDING = (Tensor.argmax, Tensor.argmin, torch.argmax, torch.argmin, Tensor.__float__)
# As a share of a matrix: far above rounding, and far below what a trial tolerates.
NUDGE = 1e-9


class TooSlow(BaseException):
    """The block has used up its time. It is no fault of the method's, so no handler of those may catch it."""


class InFloat64(TorchFunctionMode):
    """Widens every number that torch is given, for `seconds` of the processor's time at most."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.deadline = time.thread_time() + seconds

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if time.thread_time() > self.deadline:
            raise TooSlow
        if func in _CASTS:
            func = Tensor.double
        if func in _DECIDING and args and args[0].is_floating_point():
            # Equal values differ in their last bits, by the processor. Rounded, they tie, and the first wins.
            return func(args[0].float(), *args[1:], **(kwargs or {}))
        # A tensor that is changed in place, or asked for an attribute, must stay the same tensor.
        kept = 1 if getattr(func, "__name__", "").endswith("_") else 0
        wide_kwargs = {name: _widened(value) for name, value in (kwargs or {}).items()}
        if func is torch.linalg.eigh:
            func = _settled_eigh
        return func(*args[:kept], *_widened(args[kept:]), **wide_kwargs)


def _settled_eigh(matrix: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Rounding chooses eigenvectors' signs, and the basis of equal eigenvalues. Here one direction does."""
    direction = torch.arange(1, matrix.shape[-1] + 1, dtype=matrix.dtype).sqrt().sin()
    size = matrix.abs().amax((-2, -1), keepdim=True)
    values, vectors = found = torch.linalg.eigh(matrix + NUDGE * size * direction.diag(), *args, **kwargs)
    signs = torch.where(direction @ vectors < 0, -1, 1)
    return type(found)((values, vectors * signs.unsqueeze(-2)))


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    if isinstance(value, Tensor) and value.dtype in _NARROW:
        return value.double()
    return torch.float64 if isinstance(value, torch.dtype) and value in _NARROW else value
