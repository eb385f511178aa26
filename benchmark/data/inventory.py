"""Which data sets are here, and removing them."""

import shutil
from dataclasses import dataclass, replace

from ..errors import InputError, unknown
from ..home import data_folder
from . import room
from .catalog import catalog, download_folder, download_lock
from .store import Store, info_path, stored_names
from .writer import remove_store


@dataclass(frozen=True)
class Item:
    name: str
    state: str
    download: str
    licence: str
    train_images: int = 0
    test_images: int = 0
    disk_bytes: int = 0
    fingerprint: str | None = None
    problem: str | None = None


def inventory() -> list[Item]:
    """The catalog's data sets, and then the user's own."""
    return [_item(name) for name in dict.fromkeys([*catalog(), *stored_names()])]


def _item(name: str) -> Item:
    data = catalog().get(name)
    item = Item(name, "missing", data.size if data else "none", data.licence if data else "your own data")
    if not info_path(name).exists():
        begun = "download begun" if any(download_folder(name).glob("*")) else item.state
        return replace(item, state="made on first use" if name == room.NAME else begun)
    try:
        store = Store(name)
    except InputError as error:
        return replace(item, state="damaged", problem=str(error))
    return replace(
        item,
        state="partial" if store.info.partial else "ready",
        train_images=store.info.train_images,
        test_images=store.info.test_images,
        disk_bytes=sum(path.stat().st_size for path in store.folder.iterdir()),
        fingerprint=store.info.fingerprint,
    )


def remove_data(name: str) -> None:
    """Delete a store, whole or not, and any unfinished download of it."""
    # Only listed names, so that none can lead out of the data folder.
    stored = {
        path.parent.name for pattern in ("*/store.json", "*/pixels-*") for path in data_folder().glob(pattern)
    }
    downloading = name in catalog() and download_folder(name).exists()
    if name not in stored and not downloading:
        if name in catalog():
            raise InputError(f"{name} is not here, so there is nothing to remove.")
        raise unknown("data set", name, stored)
    if downloading:
        with download_lock(name):
            shutil.rmtree(download_folder(name), ignore_errors=True)
    if name in stored:
        remove_store(name)
