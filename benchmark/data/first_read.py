"""Checksums for stores that were imported without any: those of the pixels as they were first read.

They are a cache, kept outside the store, which may be shared or read-only.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ..errors import RunError
from ..files import replacing
from ..home import cache_home
from ..progress import track
from .damage import DamagedStore, repair
from .pixels import CHECKSUM_TYPE, pixel_checksums

RECORD_FORMAT = 1
_IMAGES_A_STEP = 1000


def first_read_checksums(counts: dict[Path, int], size: int) -> bytes:
    """A checksum of each image in a store's files, which hold `counts` images.

    The files are read through again whenever they have been written to. A cached run reads no image,
    so it would not otherwise learn that damaged pixels had been put right in place.
    """
    folder = next(iter(counts)).parent
    name = folder.parent.name
    record = cache_home() / "checksums" / f"{name}-{folder.name}.npz"
    times = [[path.stat().st_mtime_ns, path.stat().st_ctime_ns] for path in counts]
    known_checksums, known_times = _load(record)
    if known_checksums is not None and known_times == times:
        return known_checksums
    checksums = _read_through(counts, size, f"Taking checksums of {name}")
    if known_checksums is not None and known_checksums != checksums:
        raise DamagedStore(
            f"The pixels in {folder} have changed since fewdiv first read them. {repair(name)} "
            f"If the change was your own repair, just delete {record}."
        )
    # On a read-only or full disk the next process reads the files again.
    with suppress(OSError, RunError), replacing(record) as draft, draft.open("wb") as file:
        np.savez(file, format=RECORD_FORMAT, checksums=np.frombuffer(checksums, CHECKSUM_TYPE), times=times)
    return checksums


def _load(record: Path) -> tuple[bytes | None, list | None]:
    # A record that is missing, damaged (the zip has a CRC) or of another format is made again.
    with suppress(Exception), np.load(record, allow_pickle=False) as arrays:
        if arrays["format"] == RECORD_FORMAT:
            return arrays["checksums"].tobytes(), arrays["times"].tolist()
    return None, None


def _read_through(counts: dict[Path, int], size: int, title: str) -> bytes:
    checksums = bytearray()
    with track(title, sum(counts.values())) as advance:
        for path, count in counts.items():
            with path.open("rb") as file:
                for start in range(0, count, _IMAGES_A_STEP):
                    step = min(_IMAGES_A_STEP, count - start)
                    images = np.fromfile(file, np.uint8, step * size * size * 3)
                    checksums += pixel_checksums(images.reshape(step, size, size, 3)).tobytes()
                    advance(step)
    return bytes(checksums)
