"""Listing and reading files, on disk or in an archive, which is never unpacked. A bad one is explained."""

import gzip
import io
import os
import pickle
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from ..errors import InputError
from ..files import explain_full_disk
from ..home import cache_home
from ..progress import note

_HEAD_BYTES = 512
_DAMAGE = EOFError, gzip.BadGzipFile, pickle.UnpicklingError, tarfile.TarError, zipfile.BadZipFile, zlib.error
_ZIP_ENCRYPTED = 1  # a bit of a member's flags
# Not the Deflate64 that Windows uses for large archives.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
# Label files in a compressed tar are kept while it is listed, since going back means inflating it again.
_KEPT_SUFFIXES = (".npy", ".txt", ".csv")
_MAX_KEPT_BYTES = 32_000_000


class BadFile(InputError):
    """A file cannot be used. Its `flaw` is kept apart from the advice, which is for a user's own copy."""

    def __init__(self, name: object, flaw: str, advice: str) -> None:
        super().__init__(f"{name} {flaw}. {advice}.")
        self.flaw = flaw


def _refuse_stand_in(name: object, head: bytes) -> None:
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
    return BadFile(name, f"is cut off or damaged ({problem})", "Check the file, and get it again")


@contextmanager
def explain_damage(name: object, *also: type[Exception]) -> Iterator[None]:
    """Turn a decoder's complaint about the file `name` into a message for its user."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE + also as error:
        raise damaged(name, str(error).splitlines()[0] if str(error) else "it ends early") from None


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file that can be opened, wherever it lies."""

    path: str  # with forward slashes; an archive counts as a folder
    opener: Callable[[], Any]
    on_disk: bool = False
    offset: int = 0  # in its archive; reading in this order never goes back

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def opened(self, stack: ExitStack) -> Any:
        """The content, inflated if the file is gzipped, and open as long as `stack`."""
        file = stack.enter_context(self.opener())
        head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        _refuse_stand_in(self, head)
        # By content, since browsers inflate a file and keep its name, and the reverse.
        return stack.enter_context(gzip.GzipFile(fileobj=file)) if head.startswith(b"\x1f\x8b") else file

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with explain_damage(self), ExitStack() as stack:
            yield self.opened(stack)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def head(self) -> bytes:
        with self.open() as file:
            return file.read(_HEAD_BYTES)

    def seekable(self, stack: ExitStack) -> IO[bytes]:
        """The content for random access. What is compressed goes through a temporary file."""
        with self.open() as file:
            if self.on_disk and not isinstance(file, gzip.GzipFile):
                return stack.enter_context(self.opener())
            cache_home().mkdir(parents=True, exist_ok=True)
            copy = stack.enter_context(tempfile.TemporaryFile(dir=cache_home()))  # noqa: SIM115
            with explain_full_disk(cache_home()):
                shutil.copyfileobj(file, copy)
                copy.seek(0)
            return copy


def file_entry(path: Path | str) -> SourceFile:
    return SourceFile(Path(path).as_posix(), partial(open, path, "rb"), on_disk=True)


def is_clutter(name: str) -> bool:
    """Whether a file is hidden, or one that macOS adds to archives."""
    return name == "__MACOSX" or (name.startswith(".") and name not in (".", ".."))


def existing(path: Path | str) -> Path:
    """The absolute form of a path that a user gave."""
    path = Path(os.path.abspath(Path(path).expanduser()))
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path


def walk(folder: Path) -> Iterator[SourceFile]:
    """The files under a folder, shallow ones first. Links are followed, each folder once."""
    queue = [folder]
    seen = {folder.resolve()}
    broken_links = []
    for current in queue:
        try:
            children = sorted(os.scandir(current), key=lambda child: child.name)
        except PermissionError:
            if current == folder:
                raise
            note(f"Passing over {current}, which may not be read")
            continue
        for child in children:
            if is_clutter(child.name):
                continue
            if child.is_file():
                yield file_entry(child.path)
            elif child.is_dir() and (real := Path(child.path).resolve()) not in seen:
                seen.add(real)
                queue.append(Path(child.path))
            elif not os.path.exists(child.path):
                broken_links.append(child.path)
    if broken_links:
        note(f"Passing over links that lead nowhere: {len(broken_links):,}, such as {broken_links[0]}")


def is_archive(entry: SourceFile) -> bool:
    return entry.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz"))


def archive_entries(archive: SourceFile, stack: ExitStack) -> list[SourceFile]:
    """The files in a zip or a tar, which stays open as long as `stack`."""
    is_zip = archive.head().startswith(b"PK") or archive.name.lower().endswith(".zip")
    with explain_damage(archive):
        if is_zip:
            members = _zip_members(archive, archive.seekable(stack))
        else:
            members = _tar_members(archive, archive.opened(stack))
        return [
            SourceFile(f"{archive}/{name}".replace("\\", "/"), opener, offset=offset)
            for name, opener, offset in members
            if not any(map(is_clutter, name.split("/")))
        ]


# Each file's name, a function that opens it, and its offset.
_Members = Iterator[tuple[str, Callable[[], Any], int]]


def _zip_members(archive: SourceFile, file: IO[bytes]) -> _Members:
    try:
        zipped = zipfile.ZipFile(file, metadata_encoding="utf-8")  # which `zip` writes without saying so
    except UnicodeDecodeError:
        raise BadFile(archive, "has names that are not UTF-8", "Unpack it, and give the folder") from None
    for member in zipped.infolist():
        if member.flag_bits & _ZIP_ENCRYPTED or member.compress_type not in _ZIP_METHODS:
            raise BadFile(archive, "has a password or a rare compression", "Unpack it, and give the folder")
        if not member.is_dir():
            yield member.filename, partial(zipped.open, member), member.header_offset


def _tar_members(archive: SourceFile, stream: IO[bytes]) -> _Members:
    if archive.on_disk and Path(archive.path).stat().st_size > 500_000_000:
        note(f"Listing {archive}, which takes one pass through it")
    tar = tarfile.TarFile(fileobj=stream)
    for member in tar:
        if not member.isfile():
            continue
        opener: Callable[[], Any] = partial(tar.extractfile, member)
        if member.name.lower().endswith(_KEPT_SUFFIXES) and member.size <= _MAX_KEPT_BYTES:
            opener = partial(in_memory, opener().read())
        yield member.name.removeprefix("./"), opener, member.offset
    while stream.read(1 << 20):  # gzip checks its sum only at the very end
        pass


def in_memory(content: bytes) -> IO[bytes]:
    return io.BufferedReader(io.BytesIO(content))


def decode(content: bytes) -> tuple[str, str]:
    """The text, and the encoding that it was read in."""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return decoded.unicode_markup or "", decoded.original_encoding or "utf-8"


def split_lines(text: str) -> list[str]:
    """The lines, whichever system ended them. DOS programs also end the file with Ctrl-Z."""
    return re.split(r"\r+\n?|\n", text.rstrip("\x1a"))


def numbered_lines(content: bytes) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    text, _ = decode(content)
    lines = enumerate(split_lines(text), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]
