"""The data sets that fewdiv knows by name, declared in `catalog.toml`."""

import tomllib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from ..errors import InputError, MissingData, unknown
from ..files import locked
from ..home import cache_home
from ..progress import note
from . import room, tabletop
from .blocks import Block
from .labels import Labels
from .pixels import DamagedStore
from .store import Kind, Store, info_path, is_own, read_info
from .writer import write_store


class Download(BaseModel, frozen=True, extra="forbid"):
    """One file of a data set, and where to get it."""

    name: str
    sources: tuple[str, ...]  # tried in order
    size: int | None = None
    md5: str | None = None
    sha256: str | None = None
    otherwise: "Download | None" = None  # another file of the same data, for when no source works
    download_gb: float = 0  # set for a stand-in that is much larger than the file that it stands for


class DataSet(BaseModel, frozen=True, extra="forbid"):
    """An entry of the catalog."""

    name: str
    title: str
    kind: Kind
    concepts: int | None = None
    # For planning before a download.
    train_images: int
    image_size: int
    size: str  # of the download, in words
    licence: str
    shareable: bool = False  # whether the licence allows passing the images on
    pictured: bool = False  # whether the site may show them: by their licence, and being of no person
    grid: bool = False  # whether its labels need no files: it is rendered, or its reader has `whole_labels()`
    credit: str = ""  # its makers, for the card of an export
    fingerprint: str | None = None  # of a whole copy, where it is known; any other is refused
    download_gb: float = 0
    store_gb: float = 0
    files: tuple[Download, ...] = ()


class Renderer(NamedTuple):
    """A data set that fewdiv renders itself, on first use."""

    labels: Callable[[], Labels]
    blocks: Callable[[Labels], Iterator[Block]]
    images: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of some rows' levels and numbers, with no store


RENDERED = {
    room.NAME: Renderer(room.room_labels, room.room_blocks, lambda values, _: room.render(values)),
    tabletop.NAME: Renderer(tabletop.tabletop_labels, tabletop.tabletop_blocks, tabletop.render_rows),
}


@cache
def catalog() -> dict[str, DataSet]:
    declared = tomllib.loads(Path(__file__).with_name("catalog.toml").read_text(encoding="utf-8"))
    return {name: DataSet(name=name, **fields) for name, fields in declared.items()}


def data_set(name: str) -> DataSet:
    if name not in catalog():
        raise unknown("data set", name, catalog())
    return catalog()[name]


def grids() -> list[str]:
    """The data sets whose labels need no files."""
    return [name for name, data in catalog().items() if data.grid]


def download_folder(name: str) -> Path:
    return cache_home() / "downloads" / name


def download_lock(name: str) -> AbstractContextManager[None]:
    return locked(download_folder(name).with_name(f".{name}.lock"), f"the download of {name}")


def is_available(name: str) -> bool:
    """Whether `open_store(name)` needs no download."""
    return name in RENDERED or info_path(name).exists()


def name_taken(name: str) -> str:
    """Why fewdiv's data set `name` cannot be had in this home, and what to do."""
    return (
        f"'{name}' is your own data set here, and keeps that name. To use fewdiv's {name} too, point "
        f"FEWDIV_HOME at another folder; or add yours under another name and run `fewdiv data remove {name}`."
    )


def protect_own_data(name: str) -> None:
    """Raise if writing fewdiv's data set `name` could overwrite one that the user added."""
    # `read_info` raises if the store is too damaged to tell whose it is.
    if info_path(name).exists() and read_info(name).test_factors:
        raise InputError(name_taken(name))


def how_to_get(name: str) -> str:
    if name not in catalog():
        return f"needs {name}: add it with `fewdiv data add {name}`"
    return f"needs {name} ({catalog()[name].size}): `fewdiv data get {name}`"


def open_store(name: str) -> Store:
    """The store of this name: a user's own, an imported one, or one that is rendered on first use."""
    if not is_available(name):
        raise MissingData(f"Data is missing: this {how_to_get(name)}, or `fewdiv data import {name} PATH`.")
    if name not in RENDERED or is_own(name):
        return Store(name)
    protect_own_data(name)
    if is_stored := info_path(name).exists():
        try:
            store = Store(name)
            store.labels  # noqa: B018 (reading them checks them)
            return store
        except DamagedStore:
            note(f"The store in {info_path(name).parent} is damaged; rendering it again")
    labels = RENDERED[name].labels()
    described = catalog()[name].model_dump(include={"image_size", "kind", "concepts"})
    return write_store(name, labels, RENDERED[name].blocks(labels), replace=is_stored, **described)
