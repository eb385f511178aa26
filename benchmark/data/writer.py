"""Writing a store: either the whole of it appears, or what was there stays."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from ..errors import InputError, RunError
from ..files import explain_full_disk, locked, write_atomically
from ..home import data_folder
from ..progress import track
from .labels import Labels
from .store import Kind, Store, StoreInfo, info_path, pixel_places, read_info

# Source rows, their uint8 images [n, size, size, 3], and a checksum of each image's source. Checksums are
# of what cannot vary between machines (a JPEG's bytes, not its decoded pixels); the fingerprint is theirs.
Block = tuple[np.ndarray, np.ndarray, np.ndarray]


def write_store(
    name: str,
    labels: Labels,
    blocks: Iterable[Block],
    *,
    image_size: int,
    kind: Kind,
    concepts: int | None = None,
    partial: bool = False,
    test_factors: tuple[str, ...] = (),
    replace: bool = True,
) -> Store:
    """Stream `blocks`, in any order, into the store `name`. Rows in no split are passed over."""
    root = data_folder() / name
    with _store_lock(name):
        if not replace and info_path(name).exists():
            return Store(name)
        folder = root / f"pixels-{uuid.uuid4().hex[:12]}"
        try:
            with explain_full_disk(folder):
                _remove_unused(name)
                folder.mkdir(parents=True)
                require_space(root, (len(labels.train) + len(labels.test)) * image_size**2 * 3)
                checksums = _write_pixels(name, folder, labels, blocks, image_size)
                _write_labels(folder / "labels.npz", labels)
            digest = labels.digest()
            content = f"{digest} {image_size} {kind} {concepts}".encode() + checksums.tobytes()
            info = StoreInfo(
                name=name,
                folder=folder.name,
                fingerprint=hashlib.sha256(content).hexdigest(),
                labels_digest=digest,
                partial=partial,
                kind=kind,
                concepts=concepts,
                image_size=image_size,
                train_images=len(labels.train),
                test_images=len(labels.test),
                factors=labels.factors,
                test_factors=test_factors,
            )
            write_atomically(info_path(name), info.model_dump_json())
        except BaseException:
            shutil.rmtree(folder if info_path(name).exists() else root, ignore_errors=True)
            raise
        _remove_unused(name)
        return Store(name)


def remove_store(name: str) -> None:
    root = data_folder() / name
    with _store_lock(name):
        if root.is_symlink():  # a store shared from elsewhere stays where it is
            root.unlink()
        else:
            info_path(name).unlink(missing_ok=True)  # first, so that no half of a store is left
            shutil.rmtree(root)


def _store_lock(name: str) -> AbstractContextManager[None]:
    return locked(data_folder() / f".{name}.lock", f"the data set {name}")


def _remove_unused(name: str) -> None:
    """Delete the pixels of replaced imports, and of those that were killed."""
    try:
        in_use = read_info(name).folder if info_path(name).exists() else None
    except InputError:
        return
    for folder in (data_folder() / name).glob("pixels-*"):
        if folder.name != in_use:
            shutil.rmtree(folder, ignore_errors=True)


def require_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise RunError(
            f"The disk is too full: {folder} needs {needed / 1e9:.2f} GB and {free / 1e9:.2f} GB is "
            "free. Free some space, or point FEWDIV_HOME at a larger disk."
        )


def _write_pixels(name: str, folder: Path, labels: Labels, blocks: Iterable[Block], size: int) -> np.ndarray:
    places, boundary = pixel_places(labels), len(labels.train)
    checksums = np.zeros(boundary + len(labels.test), "<u8")
    written = np.zeros(len(checksums), bool)
    # Plain writes, not a writable map: on a full disk those raise, where a map kills the process.
    with (
        (folder / "train.pixels").open("wb") as train,
        (folder / "test.pixels").open("wb") as test,
        track(f"Storing {name}", len(written)) as advance,
    ):
        for rows, images, sums in blocks:
            if images.dtype != np.uint8 or images.shape != (len(rows), size, size, 3):
                raise InputError(f"'{name}' needs uint8 RGB images of {size} px, not {images.shape[1:]}.")
            kept = np.flatnonzero(places[rows] >= 0)
            targets = places[rows][kept]
            for index, place in zip(kept.tolist(), targets.tolist(), strict=True):
                file, slot = (train, place) if place < boundary else (test, place - boundary)
                file.seek(slot * size * size * 3)
                file.write(np.ascontiguousarray(images[index]).data)
            checksums[targets], written[targets] = sums[kept], True
            advance(len(kept))
        for file in (train, test):  # on the disk before store.json says that they are
            file.flush()
            os.fsync(file.fileno())
    if not written.all():
        raise InputError(f"The files of '{name}' lack {(~written).sum():,} images. Get a whole copy.")
    return checksums


def _write_labels(path: Path, labels: Labels) -> None:
    arrays = {"values": labels.values, "train": labels.train, "val": labels.val, "test": labels.test}
    if labels.names is not None:
        arrays["names"] = np.asarray(labels.names, dtype=str)
    np.savez_compressed(path, **arrays)  # type: ignore[arg-type]
