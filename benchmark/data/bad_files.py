"""Saying what is wrong with a file that is not what its name promises."""

import gzip
import pickle
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import InputError

HEAD_BYTES = 512
_DAMAGE = (
    EOFError,
    gzip.BadGzipFile,
    pickle.UnpicklingError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


def refuse_stand_in(name: object, head: bytes) -> None:
    """Raise if `head`, the start of a file, is what failed downloads leave in place of data."""
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        raise InputError(f"{name} is empty. Get the file again.")
    if start.startswith((b"<!doctype html", b"<html", b"<head", b"<?xml")):
        raise InputError(
            f"{name} is a web page (a quota, sign-in or error page), not data. Download the file again, "
            "in a browser if need be."
        )
    if start.startswith(b"version https://git-lfs"):
        raise InputError(
            f"{name} is a Git LFS pointer, not data. Run `git lfs pull` in its repository, or download "
            "the file itself."
        )


def damaged(name: object, problem: object) -> InputError:
    return InputError(
        f"{name} is cut off or damaged ({problem}). Check that it is the right file, and get it again."
    )


@contextmanager
def explain_damage(name: object, *also: type[Exception]) -> Iterator[None]:
    """Turn a decoder's complaint about the file `name` into a message for its user."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE + also as error:
        raise damaged(name, str(error).splitlines()[0] if str(error) else "it ends early") from None
