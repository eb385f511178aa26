"""Saying what is wrong with a file that is not what its name promises, or with a damaged store."""

import gzip
import pickle
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


class BadFile(InputError):
    """A file cannot be used. Its `flaw` is kept apart from the advice, which is for a user's own copy."""

    def __init__(self, name: object, flaw: str, advice: str) -> None:
        super().__init__(f"{name} {flaw}. {advice}.")
        self.flaw = flaw


def refuse_stand_in(name: object, head: bytes) -> None:
    """Raise if `head`, the start of a file, is what failed downloads leave in place of data."""
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        raise BadFile(name, "is empty", "Get the file again")
    if start.startswith((b"<!doctype html", b"<html", b"<head", b"<?xml")):
        flaw = "is a web page (a quota, sign-in or error page), not data"
        raise BadFile(name, flaw, "Download the file again, in a browser if need be")
    if start.startswith(b"version https://git-lfs"):
        advice = "Run `git lfs pull` in its repository, or download the file itself"
        raise BadFile(name, "is a Git LFS pointer, not data", advice)


def damaged(name: object, problem: object) -> InputError:
    advice = "Check that it is the right file, and get it again"
    return BadFile(name, f"is cut off or damaged ({problem})", advice)


@contextmanager
def explain_damage(name: object, *also: type[Exception]) -> Iterator[None]:
    """Turn a decoder's complaint about the file `name` into a message for its user."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE + also as error:
        raise damaged(name, str(error).splitlines()[0] if str(error) else "it ends early") from None


class DamagedStore(InputError):
    """A stored data set has to be removed and got again."""


def repair(name: str) -> str:
    return f"Run `fewdiv data remove {name}`, and then get, import or add it again."


def damaged_store(path: Path, problem: str) -> DamagedStore:
    """The error for a store's file, `NAME/pixels-…/FILE`."""
    name = path.parent.parent.name
    return DamagedStore(f"The store of '{name}' is damaged: {path} {problem}. {repair(name)}")
