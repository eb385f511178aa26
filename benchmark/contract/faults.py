"""Telling a fault in a method's code from the failures that need no traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..errors import InputError, RunError


@contextmanager
def blaming(method: str, doing: str) -> Iterator[None]:
    """Report an exception in a method's code as that method's, with its traceback."""
    try:
        yield
    except (InputError, RunError):
        raise
    except SystemExit as stop:
        raise RunError(
            f"{method} ended the program in {doing}, with status {stop.code}. Remove the call of sys.exit, "
            'and put script code such as parse_args() under `if __name__ == "__main__":`.',
            traceback.format_exc(),
        ) from None
    except Exception as error:
        if is_out_of_memory(error):
            raise RunError(f"{method} ran out of memory in {doing}. {_advice('image_size')}") from None
        message = f"{method} raised {type(error).__name__} in {doing}: {error}. Finished work is kept."
        raise RunError(message, traceback.format_exc()) from error


@contextmanager
def memory_advice(*options: str) -> Iterator[None]:
    """Name the options to lower if this block runs out of memory."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(f"Out of memory. {_advice(*options)}") from None


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def _advice(*options: str) -> str:
    return f"Lower {' or '.join(options)}, as in `--set {options[0]}=N`. Finished work is kept."
