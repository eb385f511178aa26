"""Getting a data set of the catalog: fetch its files, verify them, import them."""

import hashlib
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from ..errors import InputError, RunError, unknown
from ..progress import note
from . import room
from .catalog import DataSet, Download, catalog, download_folder, download_lock, is_available, open_store
from .entries import archive_entries, file_entry
from .importer import import_data
from .store import Store
from .transfer import HUB_PREFIX, TransferError, fetch, resolve
from .writer import require_space

PAUSES = (1.0, 4.0, 16.0)  # seconds before each new try of a source
_SIGNATURES = {".gz": b"\x1f\x8b", ".tgz": b"\x1f\x8b", ".h5": b"\x89HDF", ".zip": b"PK", ".npz": b"PK"}


def get(name: str) -> Store:
    """The whole data set `name`, downloaded unless it is here. Its files are deleted once imported."""
    if name not in catalog():
        raise unknown("data set", name, catalog())
    data, folder = catalog()[name], download_folder(name)
    with download_lock(name):
        if name == room.NAME or (is_available(name) and not Store(name).info.partial):
            return open_store(name)
        note(f"Getting {data.title}. Download: {data.size}. Licence: {data.licence}.")
        folder.mkdir(exist_ok=True)
        here = sum(path.stat().st_size for path in folder.iterdir())
        require_space(folder, int((data.download_gb + data.store_gb) * 1e9) - here)
        for index, wanted in enumerate(data.files):
            if problems := _obtain(wanted, folder):
                raise _by_hand(data, data.files[index:], problems, folder)
        try:
            store = import_data(name, folder)
        except InputError as error:
            raise RunError(
                f"The download of {name} cannot be used. {error} To download a file anew, delete it from "
                f"{folder} and run the same command."
            ) from None
        shutil.rmtree(folder)
        return store


def _obtain(wanted: Download, folder: Path) -> list[str]:
    """Put the file, or its stand-in, into `folder`. Returns what went wrong if no source gave it."""
    choices = [wanted, *([wanted.otherwise] if wanted.otherwise else [])]
    if any((folder / choice.name).exists() for choice in choices):  # a file is named only once verified
        return []
    problems = []
    for choice in choices:
        for source in choice.sources:
            try:
                _from_source(choice, source, folder)
            except TransferError as error:
                problems.append(f"{source}: {error}")
                note(f"Giving up on {problems[-1]}")
            else:
                return []
    return problems


def _from_source(wanted: Download, source: str, folder: Path) -> None:
    # Each source has a part of its own, since mirrors need not hold the same bytes.
    part = folder / f".{hashlib.sha256(source.encode()).hexdigest()[:12]}.part"
    pauses: Iterator[float] = iter(PAUSES)
    most = part.stat().st_size if part.exists() else 0
    while True:
        try:
            address = resolve(source)
            fetch(address, part, f"Downloading {wanted.name}")
            break
        except TransferError as error:
            if part.exists() and part.stat().st_size > most:  # a long download may break many times
                pauses, most = iter(PAUSES), part.stat().st_size
            if not error.passing or (pause := next(pauses, None)) is None:
                raise
            note(f"{wanted.name}: {error}; trying again in {pause:g} s")
            time.sleep(pause)
    if problem := _flaw(wanted, part, wanted.sha256 or address.sha256):
        part.unlink()
        raise TransferError(problem, passing=False)
    part.replace(folder / wanted.name)


def _flaw(wanted: Download, part: Path, sha256: str | None) -> str:
    """Why `part` is not the wanted file, if it is not. The import then checks the whole structure."""
    entry, signature = file_entry(part), _SIGNATURES.get(Path(wanted.name).suffix, b"")
    try:
        if entry.head().startswith(b"PK"):
            with ExitStack() as stack:
                archive_entries(entry, stack)
    except InputError as error:
        return str(error).replace(entry.path, "what it sent").partition(". ")[0]
    with part.open("rb") as file:
        if file.read(len(signature)) != signature:
            return f"what it sent is no {Path(wanted.name).suffix} file"
        if wanted.size not in (None, part.stat().st_size):
            return f"it sent {part.stat().st_size:,} bytes, not {wanted.size:,}"
        file.seek(0)
        digest = hashlib.sha256() if sha256 else hashlib.md5(usedforsecurity=False)
        if (expected := sha256 or wanted.md5) and hashlib.file_digest(
            file, lambda: digest
        ).hexdigest() != expected:
            return f"its {digest.name} checksum is {digest.hexdigest()}, not {expected}"
    return ""


def _by_hand(data: DataSet, missing: tuple[Download, ...], problems: list[str], folder: Path) -> RunError:
    tried = "".join(f"\n  {problem}" for problem in problems)
    needed = "".join(f"\n  {each.name} from {_in_browser(each.sources[0])}" for each in missing)
    rest = f", with the finished ones in {folder}," if len(missing) < len(data.files) else ""
    return RunError(
        f"No source gave {missing[0].name}:{tried}\nRun the same command later, and it goes on from here. "
        f"Or get these files by hand:{needed}\nPut them in one folder{rest} and run "
        f"`fewdiv data import {data.name} FOLDER`."
    )


def _in_browser(source: str) -> str:
    if not source.startswith(HUB_PREFIX):
        return source
    return f"https://huggingface.co/datasets/{source.removeprefix(HUB_PREFIX).rpartition('/')[0]}"
