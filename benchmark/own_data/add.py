"""`add_data`: a data set and a suite from a user's images and labels."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from numbers import Integral
from typing import Any, cast, get_args

import numpy as np

from ..data.catalog import catalog
from ..data.labels import Factor, Labels
from ..data.store import Kind, Store, info_path
from ..data.writer import write_store
from ..errors import InputError, unknown
from ..progress import note
from ..tasks.suites import GROUPS, declared_suites
from .factors import factor_of
from .hub import read_dataset
from .images import ArrayPictures, FilePictures, Pictures
from .matching import ImageFolder, join, relative_names
from .splits import names_splits, split_column, split_rows
from .summary import MIN_CLASS, AddedSuite, task_counts
from .table import UNNAMED, LabelTable, read_table, table_of

IMAGE_SIZES = range(16, 1025)
_LARGEST_DEFAULT_SIZE = 128
_DARK = 16  # the most that 12 bits come to in a 16-bit image
_SAFE_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,63}")  # Windows keeps those


def add_data(
    name: str,
    images: Any = None,
    labels: Any = None,
    *,
    test_factors: Sequence[str] | str,
    dataset: str | os.PathLike | None = None,
    config: str | None = None,
    factors: Sequence[str] | str | None = None,
    split_by: str | None = None,
    test_fraction: float = 0.25,
    bins: Mapping[str, int] | None = None,
    file_column: str | None = None,
    keep_case: bool = False,
    image_size: int | None = None,
    kind: str = "other",
) -> AddedSuite:
    """Make the data set and suite `name`, replacing an earlier one of that name.

    `images` is an array, or a sequence of arrays or Pillow images, with one row of `labels` each; or a
    folder or archive whose files `labels` names. `labels` is a dict of columns, a DataFrame, or the path of
    a table. `dataset`, a Hugging Face id or folder, stands for both. The other arguments are the options of
    `fewdiv data add`.
    """
    _check_settings(name, image_size, kind)
    tested = _names(test_factors)
    if not tested:
        raise InputError("No test factor was named. Name the columns to test on, such as pose,eyes.")
    with ExitStack() as stack:
        if dataset is not None and images is None and labels is None:
            entries, table = read_dataset(os.fspath(dataset), config, file_column)
            pictures: Pictures = FilePictures(entries)
            names = None
        elif dataset is None and images is not None and labels is not None:
            table = read_table(labels, tested) if _is_path(labels) else table_of(labels, "the labels")
            pictures, table, names = _pair(images, table, file_column, stack)
        else:
            raise InputError("Give either --images and --labels, or --dataset.")
        if not len(table):
            raise InputError(f"There are no rows in {table.source}. Give one row an image.")
        test_columns = tuple(dict.fromkeys(map(table.find, tested)))
        by = split_column(table, split_by)
        others = _other_columns(table, factors, by)
        cuts = {table.find(column): count for column, count in (bins or {}).items()}
        found, values = _factors(table, test_columns, others, cuts, keep_case)
        made = Labels(found, values, *split_rows(table, by, test_fraction, keep_case), names)
        tasks = task_counts(made, test_columns)
        size = int(image_size or _natural_size(pictures, len(table)))
        replaced = info_path(name).exists()
        store = write_store(
            name,
            made,
            pictures.blocks(size),
            image_size=size,
            kind=cast(Kind, kind),
            test_factors=test_columns,
        )
    _note_darkness(store)
    if replaced:
        note(f"This replaces the earlier {name}.")
    return AddedSuite(store.info, tasks)


def _check_settings(name: str, image_size: int | None, kind: str) -> None:
    if not _SAFE_NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a data set. Use up to 64 lower-case letters, digits, - and _, starting "
            "with a letter or digit, as in my-faces."
        )
    if name in {*catalog(), *declared_suites(), *GROUPS}:
        raise InputError(f"'{name}' is one of fewdiv's data sets, suites or groups. Try 'my-{name}'.")
    if image_size is not None and not (isinstance(image_size, Integral) and image_size in IMAGE_SIZES):
        raise InputError(
            f"The image size must be a whole number from {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]:,}, not "
            f"{image_size}."
        )
    if kind not in get_args(Kind):
        raise unknown("kind", kind, get_args(Kind))


def _names(given: Sequence[str] | str) -> list[str]:
    names = given.split(",") if isinstance(given, str) else map(str, given)
    return [name.strip() for name in names if name.strip()]


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _pair(
    images: Any, table: LabelTable, file_column: str | None, stack: ExitStack
) -> tuple[Pictures, LabelTable, np.ndarray | None]:
    """The images, their rows of labels, and their file names if they have any."""
    if _is_path(images):
        entries, table = join(ImageFolder(images, stack), table, file_column)
        return FilePictures(entries), table, np.array(relative_names(entries))
    if not hasattr(images, "__len__") or isinstance(images, Mapping):
        raise InputError(f"Images are an array, a list or a folder, not {type(images).__name__}.")
    if len(images) != len(table):
        raise InputError(
            f"There are {len(images):,} images and {len(table):,} rows of labels. Give one row each."
        )
    # A pandas column would be indexed by its labels, not by position.
    return ArrayPictures(images.tolist() if hasattr(images, "iloc") else images), table, None


def _other_columns(table: LabelTable, factors: Sequence[str] | str | None, split_by: str | None) -> set[str]:
    if factors is not None:
        return set(map(table.find, _names(factors)))
    return {
        column
        for column in table.columns
        if column != split_by and not column.startswith(UNNAMED) and not names_splits(table, column)
    }


def _factors(
    table: LabelTable, tested: tuple[str, ...], others: set[str], bins: dict[str, int], keep_case: bool
) -> tuple[tuple[Factor, ...], np.ndarray]:
    """The factors in the table's order, which decides the partitions."""
    factors, columns = [], []
    for column in (each for each in table.columns if each in tested or each in others):
        factor, values = factor_of(table, column, bins.get(column), keep_case)
        sizes = np.bincount(values[values >= 0])
        if column in tested and np.count_nonzero(sizes) < 2:
            raise InputError(
                f"The test factor '{column}' needs two levels or more in {table.source}. Test another."
            )
        if column in tested or (sizes >= MIN_CLASS).sum() >= 2:
            factors.append(factor)
            columns.append(values)
        else:
            note(f"'{column}' is left out, since no two of its values have {MIN_CLASS} images each.")
    return tuple(factors), np.stack(columns, axis=1)


def _natural_size(pictures: Pictures, count: int) -> int:
    """The longest side among a sample, so that small images are not blown up."""
    longest = max(max(pictures.picture(row).size) for row in range(0, count, -(-count // 16)))
    return min(max(longest, IMAGE_SIZES[0]), _LARGEST_DEFAULT_SIZE)


def _note_darkness(store: Store) -> None:
    pixels, _ = store.training_pixels("test")
    if (brightest := pixels[:64].max()) <= _DARK:  # they are stored in a random order
        note(
            f"The images are nearly black: the brightest pixel of a sample is {brightest} of 255. If they "
            "hold 0 and 1, or 12 bits in 16, scale them to their type's full range and add them again."
        )
