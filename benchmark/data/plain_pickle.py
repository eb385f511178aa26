"""Reading a pickle without running its code: only numeric arrays and plain containers are admitted."""

import collections
import pickle
from typing import Any

import numpy as np

from ..errors import InputError
from .entries import SourceFile, explain_damage


class _Refused(Exception):
    pass


class _Dtype:
    """Stands in for a dtype, whose pickled state could make raw bytes pass for objects."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufSU":
            raise _Refused(f"an array of {self.dtype}")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran_order, content = state
        super().__setstate__((version, shape, _real(dtype), fortran_order, content))


def _real(dtype: object) -> np.dtype:
    if not isinstance(dtype, _Dtype):
        raise _Refused("an array of an unknown type")
    return dtype.dtype


def _bytes(text: str | bytes, *_: object) -> bytes:
    return text.encode("latin1") if isinstance(text, str) else text


_ADMITTED = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,  # only ever an argument of `_reconstruct`
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(0, np.uint8),
    "numpy.core.multiarray.scalar": lambda dtype, raw: np.frombuffer(_bytes(raw), _real(dtype))[0].item(),
    "numpy.core.numeric._frombuffer": lambda raw, dtype, shape, order: (
        np.frombuffer(raw, _real(dtype)).reshape(shape, order=order).view(_Array)
    ),
    "_codecs.encode": _bytes,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    **{f"builtins.{kind.__name__}": kind for kind in (dict, frozenset, list, set, tuple)},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if known not in _ADMITTED:
            raise _Refused(repr(f"{module}.{name}"))
        return _ADMITTED[known]


def load_plain(entry: SourceFile) -> Any:
    # A damaged length makes pickle ask for more memory than there is.
    problems = AttributeError, IndexError, KeyError, MemoryError, OverflowError, TypeError, ValueError
    with entry.open() as file, explain_damage(entry, *problems):
        try:
            return _Unpickler(file, encoding="latin1").load()  # the encoding of Python 2's arrays
        except _Refused as refused:
            raise InputError(
                f"{entry} asks for {refused}, but only arrays and plain containers are read from a pickle. "
                "Nothing in it was run. Get the original file."
            ) from None
