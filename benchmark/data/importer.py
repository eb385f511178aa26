"""Importing a data set of the catalog from the files that its user has."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..errors import InputError, unknown
from . import room
from .catalog import catalog
from .finder import find_files
from .readers.base import Request
from .store import Store
from .writer import write_store


def reader_of(name: str) -> ModuleType:
    if name not in catalog():
        raise unknown("data set", name, catalog())
    if name == room.NAME:
        raise InputError("room is rendered on first use and has no files to import.")
    return import_module(f".readers.{name.replace('-', '_')}", __package__)


def import_data(name: str, path: Path | str, *, partial: bool = False, only: Path | None = None) -> Store:
    """Convert the files at `path`. An earlier import is replaced only once the new one is whole."""
    reader = reader_of(name)
    if only and name != "celeba":
        raise InputError("--only lists CelebA images. Leave it out for other data sets.")
    with find_files(Path(path), reader.DOWNLOADS) as files:
        reading = reader.read(files, Request(partial, only))
        for split, rows in (("test", reading.labels.test), ("training", reading.labels.train)):
            if not len(rows) and not (name == "lfwa" and split == "training"):
                raise InputError(f"This part of {name} in {path} has no {split} images. Get more of it.")
        return write_store(
            name,
            reading.labels,
            reading.blocks,
            image_size=reading.image_size,
            kind=catalog()[name].kind,
            concepts=catalog()[name].concepts,
            partial=reading.partial,
        )
