"""The labels that a whole import gives, without the images. Episodes can be drawn from them."""

from pathlib import Path

from ..errors import InputError
from . import room
from .finder import find_files
from .labels import Labels
from .readers import celeba, mpi3d, shapes3d

_GRIDS = {room.NAME: room.room_labels, "shapes3d": shapes3d.whole_labels, "mpi3d": mpi3d.whole_labels}


def labels_without_images(name: str, path: Path | str | None = None) -> Labels:
    """`room`, `shapes3d` and `mpi3d` need no files; `celeba` needs its two label files under `path`."""
    if name in _GRIDS:
        return _GRIDS[name]()
    if name != "celeba":
        raise InputError(f"The labels of '{name}' come only with its images. Import the data set.")
    if path is None:
        raise InputError(
            "CelebA's labels need the folder of list_attr_celeba.txt and list_eval_partition.txt."
        )
    with find_files(Path(path), celeba.DOWNLOADS) as files:
        return celeba.whole_labels(files)
