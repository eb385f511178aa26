"""Handling files so that a crash, a full disk or a second process never leaves half of one."""

import errno
import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from .errors import RunError
from .progress import note

LEASE_SECONDS = 120.0
# How NFS and Lustre mounts say that they have no locks.
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def explain_full_disk(path: Path) -> Iterator[None]:
    """Turn a full or read-only disk, met while writing `path`, into a message that says what to do."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EROFS:
            raise RunError(
                f"Cannot write {path}: the file system is read-only, and this run is not all cached. "
                "Point FEWDIV_HOME at a folder that you can write to."
            ) from None
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(
            f"The disk is full: could not write {path} ({error.strerror}). Free some space, or point "
            "FEWDIV_HOME at a larger disk, and run the same command again. Finished work is kept."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write. It takes the place of `path` if the block ends well, and is removed if not."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    with explain_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` with the whole of `content`, or leave it as it was."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Hold the lock file `path`, which is freed if its holder dies. `what` is named while waiting."""
    with explain_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = _acquired(FileLock(path, fallback_to_soft=False), what)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            # Its holder renews a lease, so one that a killed job left on another host runs out.
            lock = _acquired(SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS), what)
    try:
        yield
    finally:
        lock.release()


def _acquired(lock: BaseFileLock, what: str) -> BaseFileLock:
    try:
        lock.acquire(timeout=0)
    except Timeout:
        note(f"Waiting for another process that is working on {what}")
        lock.acquire()
    return lock


def safe_name(text: str, punctuation: str = "-") -> str:
    """`text` for a file's name, with `_` in place of all but letters, digits and `punctuation`."""
    return re.sub(rf"[^\w{re.escape(punctuation)}]", "_", text)


def file_digests(values: Iterable[object]) -> list[str]:
    """Hashes of the files at or under each `Path` among `values`, for cache keys."""
    roots = [value for value in values if isinstance(value, Path)]
    return [file_sha256(path) for root in roots for path in files_under(root)]


def file_sha256(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(root: Path) -> list[Path]:
    """The file `root`, or those at any depth under it that are not hidden."""
    files = [path for path in (root, *sorted(root.rglob("*"))) if path.is_file()]
    return [path for path in files if not any(part.startswith(".") for part in path.relative_to(root).parts)]
