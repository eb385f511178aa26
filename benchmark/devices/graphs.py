"""Replaying a training step as a CUDA graph."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor


class Graphed:
    """A function of tensors that is replayed as a CUDA graph, and simply called on the CPU.

    It must have no side effects and no host sync. What it returns is overwritten by the next call.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._graphs: dict[tuple, Callable[..., Tensor]] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._graphs:
            try:
                self._graphs[shapes] = _capture(self._function, inputs)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                warnings.warn(f"CUDA graph capture failed, so steps will be slower: {error}", stacklevel=2)
                self._graphs[shapes] = self._function
        return self._graphs[shapes](*inputs)


def _capture(function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> Callable[..., Tensor]:
    if not inputs[0].is_cuda:
        return function
    slots = [tensor.detach().clone() for tensor in inputs]
    # Libraries choose algorithms and allocate in their first calls, which a capture forbids.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function(*slots)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    # The outer context restores the stream, which a capture that fails as it ends does not.
    with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream):
        output = function(*slots)

    def replay(*values: Tensor) -> Tensor:
        for slot, value in zip(slots, values, strict=True):
            slot.copy_(value.detach())
        graph.replay()
        return output

    return replay
