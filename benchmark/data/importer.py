"""Importing a data set of the catalog from the files that its user has."""

from contextlib import ExitStack
from pathlib import Path

from ..errors import InputError
from .catalog import RENDERED, data_set, protect_own_data
from .labels import Labels
from .readers import READERS, CelebA, Reader
from .store import Store
from .writer import write_store


def reader_of(name: str) -> type[Reader]:
    if data_set(name).name in RENDERED:
        raise InputError(f"{name} is rendered on first use and has no files to import.")
    return next(reader for reader in READERS if reader.__name__.lower() == name.replace("-", ""))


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
    data, reader_class = data_set(name), reader_of(name)
    if only and reader_class is not CelebA:
        raise InputError("--only lists CelebA images. Leave it out for other data sets.")
    protect_own_data(name)
    with ExitStack() as stack:
        reader = reader_class(path, data.image_size, stack, accepts_part=partial or only is not None)
        if isinstance(reader, CelebA):
            reader.only = only
        labels, blocks = reader.read()
        if not len(labels.test):
            raise InputError(f"This part of {name} in {path} has no test images. Get more of it.")
        if not len(labels.train) and name != "lfwa":  # whose suite trains on CelebA
            raise InputError(f"This part of {name} in {path} has no training images. Get more of it.")
        described = data.model_dump(include={"image_size", "kind", "concepts"})
        described["partial"] = reader.is_partial
        known = None if reader.is_partial else data.fingerprint
        return write_store(name, labels, blocks, required_fingerprint=known, **described)


def labels_without_images(name: str, path: Path | str | None = None) -> Labels:
    """The labels that a whole import gives. Grids need no files for that, and CelebA its lists in `path`.

    Example:
        labels_without_images("shapes3d").test  # the rows of the 50,000 test images
    """
    if name == "celeba" and path is not None:
        with ExitStack() as stack:
            return CelebA(path, data_set(name).image_size, stack).labels()
    return RENDERED[name].labels() if name in RENDERED else reader_of(name).whole_labels()
