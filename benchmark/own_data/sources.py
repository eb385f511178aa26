"""Choosing the reader for the images and labels that a user gave."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..data.entries import SourceFile, file_entry
from ..data.finder import existing
from ..errors import InputError
from .folders import Folder, label_by_class_folders, label_by_metadata, label_by_table, list_folder
from .hub import holds_dataset, read_dataset
from .images import HeldImage, LabelledPictures
from .table import LabelTable, table_of
from .table_files import FORMATS, read_table


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


@dataclass(frozen=True)
class Source:
    """Where the images and labels are, and how to read them. Fields are the arguments of `add_data`."""

    images: Any
    labels: Any
    dataset: str | os.PathLike | None
    config: str | None
    file_column: str | None
    encoding: str | None
    expected_columns: Sequence[str]  # they help to find a table's header
    stack: ExitStack  # archives stay open as long as this

    def __post_init__(self) -> None:
        if (self.images is None) == (self.dataset is None):
            raise InputError("Give the images as either --images or --dataset.")

    @property
    def hub_id(self) -> str | None:
        """`dataset`, if it is an id on the Hub and not a path."""
        if not isinstance(self.dataset, str) or Path(self.dataset).expanduser().exists():
            return None
        if self.dataset.startswith((".", "~")) or os.path.isabs(self.dataset):
            return None
        return self.dataset

    @cached_property
    def folder(self) -> Folder | None:
        """The local folder or archive, whichever argument names it."""
        given = self.images if self.dataset is None else self.dataset
        if self.hub_id or not is_path(given):
            return None
        return list_folder(os.fspath(given), self.stack)

    def read(self) -> LabelledPictures:
        if self.folder:
            return self._read_folder(self.folder)
        if self.dataset is None:
            return self._read_arrays()
        if self.hub_id is None:
            raise InputError(f"A data set is an id or a folder, not {type(self.dataset).__name__}.")
        if self.labels is not None:
            raise InputError(f"{self.hub_id} is no folder here, and a data set on the Hub takes no --labels.")
        return read_dataset(self.hub_id, self.config, self.file_column, self.stack)

    def _read_folder(self, folder: Folder) -> LabelledPictures:
        # `labels` may only name the file that would be read anyway.
        metadata = [Path(file.path) for file in folder.metadata_files]
        names_metadata = is_path(self.labels) and metadata == [existing(self.labels)]
        has_table = self.labels is not None and not names_metadata
        if not has_table and (self.config is not None or holds_dataset(folder)):
            return read_dataset(folder, self.config, self.file_column, self.stack)
        if not folder.images:
            raise InputError(f"Found no images, such as PNG or JPEG, in {folder.path}. Check the path.")
        if has_table:
            return label_by_table(folder, self._table(), self.file_column)
        return label_by_metadata(folder, self._read_table, self.file_column) or label_by_class_folders(folder)

    def _read_arrays(self) -> LabelledPictures:
        images = self.images
        if not hasattr(images, "__len__") or isinstance(images, Mapping):
            raise InputError(f"Images are an array, a list or a folder, not {type(images).__name__}.")
        if self.labels is None:
            raise InputError("These images need labels: a dict of columns, a DataFrame or a table's path.")
        table = self._table()
        if len(images) != len(table):
            raise InputError(
                f"There are {len(images):,} images and {len(table):,} rows of labels. Give one row each."
            )
        if hasattr(images, "iloc"):  # a pandas column would be indexed by its labels, not by position
            images = images.tolist()
        return LabelledPictures([HeldImage(images, index) for index in range(len(images))], table)

    def _table(self) -> LabelTable:
        if not is_path(self.labels):
            table = table_of(self.labels, "the labels")
        elif existing(self.labels).is_dir():
            raise InputError(f"{self.labels} is a folder. Give the label table: {FORMATS}.")
        else:
            table = self._read_table(file_entry(existing(self.labels)))
        if len(table) == 0:
            raise InputError(f"There are no rows in {table.source}. Give one row an image.")
        return table

    def _read_table(self, file: SourceFile) -> LabelTable:
        return read_table(file, self.expected_columns, self.encoding)
