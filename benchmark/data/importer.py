"""Importing a data set of the catalog from the files that its user has."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..errors import InputError, unknown
from .catalog import RENDERED, catalog, protect_own_data
from .finder import find_files
from .readers.base import Request
from .store import Store
from .writer import write_store


def reader_of(name: str) -> ModuleType:
    if name not in catalog():
        raise unknown("data set", name, catalog())
    if name in RENDERED:
        raise InputError(f"{name} is rendered on first use and has no files to import.")
    return import_module(f".readers.{name.replace('-', '_')}", __package__)


def import_data(name: str, path: Path | str, *, partial: bool = False, only: Path | None = None) -> Store:
    """Convert a data set's files into a store. An earlier import is replaced only once the new one is whole.

    Args:
        name: the data set, as `fewdiv data status` lists it.
        path: its archive, the unpacked folder, or a folder above them.
        partial: accept a copy with images missing.
        only: a file that lists the CelebA images to keep.

    Example:
        import_data("celeba", "~/datasets").info.summary()
    """
    reader = reader_of(name)
    if only and name != "celeba":
        raise InputError("--only lists CelebA images. Leave it out for other data sets.")
    protect_own_data(name)
    data = catalog()[name]
    with find_files(Path(path), reader.DOWNLOADS) as files:
        reading = reader.read(files, Request(partial, only))
        if not len(reading.labels.test):
            raise InputError(f"This part of {name} in {path} has no test images. Get more of it.")
        if not len(reading.labels.train) and name != "lfwa":  # whose suite trains on CelebA
            raise InputError(f"This part of {name} in {path} has no training images. Get more of it.")
        return write_store(
            name,
            reading.labels,
            reading.blocks,
            image_size=reading.image_size,
            kind=data.kind,
            concepts=data.concepts,
            partial=reading.partial,
            required_fingerprint=None if reading.partial else data.fingerprint,
        )
