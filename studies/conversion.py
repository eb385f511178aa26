"""Time and memory of importing full-size Shapes3D and MPI3D: `python -m fewdiv.studies.conversion`.

The files have the true layout and size, but their images are `room`'s, each stamped with its row. They are
written to a temporary folder (26 GB with the store) and deleted afterwards.
"""

import itertools
import math
import os
import subprocess
import sys
import time
import zipfile
import zlib
from pathlib import Path
from typing import Annotated
from unittest import mock

import h5py
import numpy as np
import typer

from fewdiv.data import room
from fewdiv.data.blocks import cores
from fewdiv.data.readers import MPI3D, Shapes3D
from fewdiv.data.store import Store
from fewdiv.errors import RunError
from fewdiv.files import draft_folder

SIZE = 64
# Shapes3D's file is compressed in chunks of this many images, by a square of pixels, by one channel.
CHUNK_IMAGES = 15_000
CHUNK_SIDE = 4
CHECKED_IMAGES = 2000  # of each split


def _backdrops(count: int) -> np.ndarray:
    """Images in Shapes3D's row order, which compress much as the real ones do."""
    return room.render(room.room_labels().values[:count])


def _stamp(images: np.ndarray, first_row: int) -> None:
    """Write each image's row number into the red of its first four pixels."""
    rows = np.arange(first_row, first_row + len(images), dtype="<u4")
    images[:, 0, :4, 0] = rows.view(np.uint8).reshape(-1, 4)


def _read_stamps(images: np.ndarray) -> np.ndarray:
    return images[:, 0, :4, 0].copy().view("<u4")[:, 0]


def write_shapes3d(folder: Path) -> Path:
    path = folder / "3dshapes.h5"
    labels = Shapes3D.whole_labels().values
    block = _backdrops(min(CHUNK_IMAGES, len(labels)))

    def compressed_chunk(top: int, left: int, channel: int) -> bytes:
        pixels = block[:, top : top + CHUNK_SIDE, left : left + CHUNK_SIDE, channel]
        return zlib.compress(pixels.tobytes(), level=4)

    edges = range(0, SIZE, CHUNK_SIDE)
    chunks = {corner: compressed_chunk(*corner) for corner in itertools.product(edges, edges, range(3))}
    with h5py.File(path, "w") as file:
        file["labels"] = labels / 10
        images = file.create_dataset(
            "images",
            shape=(len(labels), SIZE, SIZE, 3),
            dtype=np.uint8,
            chunks=(len(block), CHUNK_SIDE, CHUNK_SIDE, 1),
            compression="gzip",
        )
        for start in range(0, len(labels), len(block)):
            _stamp(block, start)
            chunks[0, 0, 0] = compressed_chunk(0, 0, 0)  # the only one that the stamps change
            for corner, content in chunks.items():
                images.id.write_direct_chunk((start, *corner), content)
    return path


def write_mpi3d(folder: Path) -> Path:
    path = folder / "mpi3d_toy.npz"
    levels = [len(factor.levels) for factor in MPI3D.GRID]
    count = math.prod(levels)
    block = _backdrops(math.prod(levels[-2:]))
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, SIZE, SIZE, 3)}
    with zipfile.ZipFile(path, "w") as archive, archive.open("images.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, count, len(block)):
            _stamp(block, start)
            file.write(block.data)
    return path


WRITERS = {"shapes3d": write_shapes3d, "mpi3d": write_mpi3d}


def check_stamps(store: Store) -> None:
    for rows in (store.labels.train, store.labels.test):
        stride = len(rows) // CHECKED_IMAGES + 1
        sample = rows[::stride]
        if not np.array_equal(_read_stamps(store.images(sample)), sample):
            raise RunError(f"The store of {store.info.name} has images in the wrong rows.")


def _evict(path: Path) -> None:
    """Make the import read from the disk, as it would a file from yesterday."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


# The child reports its own peak, since `ru_maxrss` would start from that of this process.
_IMPORT = """
import sys
from fewdiv.data.importer import import_data
import_data(*sys.argv[1:])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def measure(name: str, parent: Path | None) -> str:
    with draft_folder(parent) as folder, mock.patch.dict(os.environ, FEWDIV_HOME=str(folder)):
        path = WRITERS[name](folder)
        _evict(path)
        started = time.monotonic()
        peak_kib = int(subprocess.check_output([sys.executable, "-c", _IMPORT, name, path]))
        seconds = time.monotonic() - started
        check_stamps(Store(name))
        return (
            f"{name}: a file of {path.stat().st_size / 1e9:.2f} GB took {seconds:.0f} s and "
            f"{peak_kib * 1024 / 1e9:.2f} GB of memory on {cores()} cores"
        )


def main(
    folder: Annotated[Path | None, typer.Option(help="Where to put the temporary files.")] = None,
) -> None:
    """Measure the import of full-size Shapes3D and MPI3D files. Needs Linux."""
    for name in WRITERS:
        print(measure(name, folder), flush=True)


if __name__ == "__main__":
    typer.run(main)
