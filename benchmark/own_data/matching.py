"""Finding the image file that each row of a label table names."""

import posixpath
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from ..data.entries import SourceFile, archive_entries, file_entry
from ..data.finder import existing, is_archive, walk
from ..errors import InputError
from ..progress import note
from .table import LabelTable, clean

_ROWS_SAMPLED = 300


class ImageFolder:
    """The images in a folder or an archive, known by their paths below the folder that they all share."""

    def __init__(self, path: Path | str, stack: ExitStack) -> None:
        self.path = existing(path)
        if not self.path.is_dir() and not is_archive(file_entry(self.path)):
            raise InputError(f"{self.path} is a file. Give the folder of images, or a zip or tar of it.")
        found = walk(self.path) if self.path.is_dir() else archive_entries(file_entry(self.path), stack)
        suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
        self.entries = [entry for entry in found if posixpath.splitext(entry.name)[1].lower() in suffixes]
        if not self.entries:
            raise InputError(
                f"Found no images (PNG, JPEG, TIFF and the like) in {self.path}. Check the path."
            )
        self.names = relative_names(self.entries)
        self._by_file_name = defaultdict(list)
        self._by_ending = defaultdict(list)
        for index, entry in enumerate(self.entries):
            for spelling in _with_and_without_suffix(self.names[index].lower()):
                self._by_file_name[spelling].append(index)
            for spelling in _with_and_without_suffix(clean(entry.path).lower()):
                for ending in _endings(spelling):
                    self._by_ending[ending].append(index)

    def candidates(self, cell: str) -> list[int]:
        """The images that `cell` may name: their path ends with it, or it ends with their path."""
        written = _normal(cell)
        key = written.lower()
        found = self._by_file_name.get(key) or self._by_ending.get(key)
        found = found or next(filter(None, map(self._by_file_name.get, _endings(key))), [])
        if len(found) in range(2, 10):  # files whose names differ only in case
            return [index for index in found if self.names[index] == written] or found
        return found


def _normal(cell: str) -> str:
    return posixpath.normpath(cell.replace("\\", "/")).lstrip("/")


def _with_and_without_suffix(path: str) -> tuple[str, str]:
    return path, posixpath.splitext(path)[0]


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def relative_names(entries: list[SourceFile]) -> list[str]:
    shared = len(posixpath.commonpath([posixpath.dirname(entry.path) for entry in entries])) + 1
    return [clean(entry.path[shared:]) for entry in entries]


def join(
    folder: ImageFolder, table: LabelTable, file_column: str | None
) -> tuple[list[SourceFile], LabelTable]:
    """The images that the table names, in the order of their names, and its other columns in that order."""
    column = table.find(file_column) if file_column else _file_column(folder, table)
    row_of: dict[int, int] = {}
    for row, cell in enumerate(table.columns[column]):
        found = folder.candidates(cell)
        if not found:
            missing = sum(not folder.candidates(each) for each in table.columns[column])
            raise InputError(
                f"{folder.path} has no image {cell!r}, which {table.place(row)} names in '{column}' (rows "
                f"without an image: {missing:,}). Add the files or delete those rows."
            )
        if len(found) > 1:
            raise InputError(
                f"{cell!r} at {table.place(row)} may be {folder.names[found[0]]} or "
                f"{folder.names[found[1]]}. Give its folder and suffix too."
            )
        if (earlier := row_of.setdefault(found[0], row)) != row:
            raise InputError(
                f"{folder.names[found[0]]} is listed twice: at {table.unit} {table.numbers[earlier]:,} and "
                f"{table.place(row)}. Keep one row an image."
            )
    _note_other_folder(folder, table, {index: table.columns[column][row] for index, row in row_of.items()})
    if unlisted := [name for index, name in enumerate(folder.names) if index not in row_of]:
        note(f"Images with no row in {table.source} are left out: {len(unlisted):,}, such as {unlisted[0]}")
    order = sorted(row_of, key=folder.names.__getitem__)
    return [folder.entries[index] for index in order], table.take([row_of[index] for index in order], column)


def _note_other_folder(folder: ImageFolder, table: LabelTable, cells: dict[int, str]) -> None:
    """The folder may have been renamed, or test/0.png may have found train/0.png. Only the user can tell."""
    for index, cell in cells.items():
        depth = folder.names[index].count("/") + 2
        written = _normal(cell).lower().split("/")
        actual = clean(folder.entries[index].path).lower().split("/")
        if len(written) >= depth and written[-depth] != actual[-depth]:
            note(
                f"{table.source} names another folder: {cell} is taken to be {folder.entries[index]}. Check "
                "that these are the images that it describes."
            )
            return


def _file_column(folder: ImageFolder, table: LabelTable) -> str:
    """The column that names the most images. A name with its suffix counts for more than a bare number."""
    matches, scores = {}, {}
    for column, cells in table.columns.items():
        sample = cells[:_ROWS_SAMPLED]
        matches[column] = [folder.candidates(cell)[:1] for cell in sample]
        named = {cell: found[0] for cell, found in zip(sample, matches[column], strict=True) if found}
        with_suffix = sum(
            cell.lower().endswith(folder.names[index][-4:].lower()) for cell, index in named.items()
        )
        scores[column] = with_suffix, len(named)
    best = max(scores, key=scores.__getitem__)
    if not scores[best][1]:
        raise InputError(
            f"No column of {table.source} ({', '.join(table.columns)}) names images in {folder.path}, "
            f"such as {folder.names[0]}. Check both paths, and that the table has a column of file names."
        )
    for column in scores:
        # Bare numbers match by chance, so only a clear lead settles it.
        close = scores[column][0] == scores[best][0] and 2 * scores[column][1] > scores[best][1]
        if close and matches[column] != matches[best]:
            raise InputError(
                f"Both '{best}' and '{column}' of {table.source} name images. Pick one with --file-column."
            )
    return best
