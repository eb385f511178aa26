"""The data sets that fewdiv knows by name, declared in `catalog.toml`."""

import tomllib
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from ..errors import MissingData
from ..files import locked
from ..home import home
from . import room
from .store import Kind, Store, info_path


class Download(BaseModel, frozen=True, extra="forbid"):
    name: str
    sources: tuple[str, ...]  # tried in order
    size: int | None = None
    md5: str | None = None
    sha256: str | None = None
    otherwise: "Download | None" = None  # another file of the same data, for when no source works


class DataSet(BaseModel, frozen=True, extra="forbid"):
    name: str
    title: str
    kind: Kind
    concepts: int | None = None
    size: str  # of the download
    licence: str
    download_gb: float = 0
    store_gb: float = 0
    files: tuple[Download, ...] = ()


@cache
def catalog() -> dict[str, DataSet]:
    declared = tomllib.loads(Path(__file__).with_name("catalog.toml").read_text(encoding="utf-8"))
    return {name: DataSet(name=name, **fields) for name, fields in declared.items()}


def download_folder(name: str) -> Path:
    return home() / "downloads" / name


def download_lock(name: str) -> AbstractContextManager[None]:
    return locked(download_folder(name).with_name(f".{name}.lock"), f"the download of {name}")


def is_available(name: str) -> bool:
    return name == room.NAME or info_path(name).exists()


def how_to_get(name: str) -> str:
    if name not in catalog():
        return f"needs {name}: add it with `fewdiv data add {name}`"
    return f"needs {name} ({catalog()[name].size}): `fewdiv data get {name}`"


def open_store(name: str) -> Store:
    """The store of a data set. `room` is rendered on first use."""
    if not is_available(name):
        raise MissingData(
            f"The data is not here; this {how_to_get(name)}, or `fewdiv data import {name} PATH`."
        )
    return room.open_or_render() if name == room.NAME else Store(name)
