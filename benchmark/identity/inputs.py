"""What did the method read? Its files and libraries, under names that mean the same on another machine."""

import hashlib
import json
import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from platform import python_version
from typing import Any

from .. import __version__
from ..progress import note
from .code import is_library, versions_of
from .reads import ABSENT, HUB_SNAPSHOT, LIBRARY, Reads, files_among

# A result names so many files, the largest first. The rest, such as other data's images, are given as one.
MAX_INPUTS = 100
# Text files of this size in all may be settings. Anything else may be weights or data.
MAX_SETTINGS_BYTES = 1_000_000
_MAX_NAME = 190
# They check options, and compute nothing.
_NOT_RECORDED = {"annotated_types", "pydantic", "pydantic_core", "typing_extensions"}


def named_inputs(reads: Reads, folder: Path | None, own_files: Collection[Path]) -> dict[str, str]:
    """A result's `inputs`: all but the method's `own_files`. Those in its `folder` are named from there."""
    spellings = {Path(os.path.abspath(path)): path for path in sorted(_files(reads))}
    distinct = [path for absolute, path in spellings.items() if absolute not in own_files]
    largest_first = sorted(distinct, key=_size, reverse=True)
    files: dict[str, str] = {}
    for path in sorted(largest_first[:MAX_INPUTS]):
        name = _name(path, folder)
        while name in files:  # two files whose paths end alike
            name += "'"
        files[name] = reads[path]
    if others := sorted(reads[path] for path in largest_first[MAX_INPUTS:]):
        files["many files"] = hashlib.sha256(json.dumps(others).encode()).hexdigest()
    return _hub_models(reads) | files


def track_fields(method: str, declared: dict[str, Any], reads: Reads) -> dict[str, Any]:
    """Give a result's declarations. A method that read what may be weights counts as fitted elsewhere."""
    fields = dict(declared)
    is_declared = fields["fitted_elsewhere"] or fields["external_data"]
    if not is_declared and (read := _learned_elsewhere(reads)):
        note(f"{method} read {read} and declares no external_data, so it counts as fitted elsewhere.")
        fields["fitted_elsewhere"] = True
    is_vouched_for = fields.pop("label_free_elsewhere")
    fields["supervised"] |= fields["fitted_elsewhere"] and not is_vouched_for
    return fields


def library_versions(reads: Iterable[str] = ()) -> dict[str, str]:
    """A result's `versions`: those of every run, and those of the libraries among its `reads`."""
    used = {name.removeprefix(LIBRARY) for name in reads if name.startswith(LIBRARY)} - _NOT_RECORDED
    libraries = versions_of({"numpy", "scipy", "PIL", *used})
    torch_version = str(sys.modules["torch"].__version__)  # which names its build, unlike pip's
    return {"fewdiv": __version__, "python": python_version(), **libraries, "torch": torch_version}


def _learned_elsewhere(reads: Reads) -> str | None:
    """The name of something among `reads` that may hold weights or data, if anything may."""
    for model in _hub_models(reads):
        return model
    found = [path for path in _files(reads) if reads[path] != ABSENT and os.path.isfile(path)]
    files = sorted((path for path in found if not path.endswith(".py")), key=_size, reverse=True)
    if len(files) > MAX_INPUTS or sum(map(_size, files)) > MAX_SETTINGS_BYTES:
        return files[0]
    return next((path for path in files if not _is_text(Path(path).read_bytes())), None)


def _hub_models(reads: Reads) -> dict[str, str]:
    snapshots = filter(None, map(HUB_SNAPSHOT.fullmatch, sorted(reads)))
    return {"hf:" + each["model"].replace("--", "/"): each["commit"] for each in snapshots}


def _files(reads: Reads) -> list[str]:
    """All but a library's own files, and the Hub's, whose commit is named already."""
    hub = [path for path in reads if HUB_SNAPSHOT.fullmatch(path) or Path(path).match("models--*/refs/main")]
    return [path for path in files_among(reads) if path not in hub and not is_library(os.path.abspath(path))]


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _is_text(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="ignore").encode() == content


def _name(path: str, folder: Path | None) -> str:
    absolute = Path(os.path.abspath(path))
    roots = [root for root in (folder, Path.cwd()) if root and absolute.is_relative_to(root)]
    # Results get published, so the rest of a path, with its user's name, is left out.
    short = absolute.relative_to(roots[0]) if roots else Path(*absolute.parts[-2:])
    name = short.as_posix() + ("/" if path.endswith("/") else "")
    return "".join(letter if letter.isprintable() else "?" for letter in name)[-_MAX_NAME:]
