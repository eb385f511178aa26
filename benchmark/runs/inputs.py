"""A result's `inputs`: what its method read, under names that mean the same on another machine."""

import hashlib
import os
from pathlib import Path

from ..cache.libraries import is_library_file
from ..cache.reads import HUB_SNAPSHOT, Reads

# More files than this, such as another data set's images, are given as one.
MAX_INPUTS = 100
_MAX_NAME = 200


def named_inputs(reads: Reads, folder: Path | None) -> dict[str, str]:
    """`folder` is the submission's, if the method has one."""
    models, files = {}, {}
    for path, digest in sorted(reads.items()):
        if snapshot := HUB_SNAPSHOT.fullmatch(path):
            models["hf:" + snapshot["model"].replace("--", "/")] = digest
        elif not _is_implied(path):
            name = _name(path, folder)
            while name in files:  # two files whose paths end alike
                name += "'"
            files[name] = digest
    if len(files) > MAX_INPUTS:
        return models | {"many files": hashlib.sha256(repr(files).encode()).hexdigest()}
    return models | files


def _is_implied(path: str) -> bool:
    """A library's own file, or the Hub branch whose commit is named already."""
    return is_library_file(os.path.abspath(path)) or Path(path).match("models--*/refs/main")


def _name(path: str, folder: Path | None) -> str:
    absolute = Path(os.path.abspath(path))
    roots = [root for root in (folder, Path.cwd()) if root and absolute.is_relative_to(root)]
    # Results get published, so the rest of a path, with its user's name, is left out.
    short = absolute.relative_to(roots[0]) if roots else Path(*absolute.parts[-2:])
    name = short.as_posix() + ("/" if path.endswith("/") else "")
    return "".join(letter if letter.isprintable() else "?" for letter in name)[-_MAX_NAME + 10 :]
