"""Choosing a device, and the few things that differ between the CPU and CUDA."""

import ctypes
import platform
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CPU_INFO = Path("/proc/cpuinfo")


def choose_device(asked: str | torch.device | None = None) -> torch.device:
    if asked in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(asked).lower().partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise InputError(f"Unknown device '{asked}'. Use auto, cpu, cuda or cuda:N.")
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        reason = "it finds no GPU" if torch.version.cuda else "it is a CPU build"
        raise InputError(
            f"CUDA is not available to torch {torch.__version__}: {reason}. "
            "Use `--device cpu`, or install a CUDA build of torch on a machine with a GPU."
        )
    if index and int(index) >= torch.cuda.device_count():
        raise InputError(f"There is no {asked}. Use cuda:0 to cuda:{torch.cuda.device_count() - 1}.")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    lines = _CPU_INFO.read_text().splitlines() if _CPU_INFO.exists() else []
    info = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    # Linux names x86 processors only; recent versions of torch name the others.
    name = info.get("model name")
    if not name and hasattr(torch.cpu, "get_capabilities"):
        name = torch.cpu.get_capabilities().get("cpu_name")
    # Virtual machines give one name to several generations, whose kernels round differently.
    model = ".".join(info[key] for key in ("cpu family", "model", "CPU part") if key in info)
    parts = name or platform.machine(), model and f"model {model}", torch.backends.cpu.get_cpu_capability()
    return f"cpu ({', '.join(filter(None, parts))})"


def prepare(device: torch.device) -> None:
    """Process-wide settings for speed."""
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        torch.backends.cudnn.benchmark = True
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands each large tensor back to the system and faults its pages in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def fits_on(device: torch.device, size: int) -> bool:
    """Whether an accelerator can keep `size` bytes and still have room to train."""
    return device.type == "cuda" and size < 0.4 * torch.cuda.mem_get_info(device)[0]


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without waiting, so that the host prepares the next batches while the GPU works."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def mixed_precision(device: torch.device) -> AbstractContextManager:
    """bfloat16 on GPUs that have it. The CPU stays in float32."""
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.autocast("cuda", torch.bfloat16)
    return nullcontext()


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
