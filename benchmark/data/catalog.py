"""The data sets that fewdiv knows by name, declared in `catalog.toml`."""

import tomllib
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from ..errors import MissingData
from . import room
from .store import Kind, Store, info_path


class DataSet(BaseModel, frozen=True, extra="forbid"):
    name: str
    title: str
    kind: Kind
    concepts: int | None = None
    size: str  # of the download
    licence: str


@cache
def catalog() -> dict[str, DataSet]:
    declared = tomllib.loads(Path(__file__).with_name("catalog.toml").read_text(encoding="utf-8"))
    return {name: DataSet(name=name, **fields) for name, fields in declared.items()}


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
