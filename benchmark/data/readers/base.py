"""What all readers share: finding a data set's files in whatever its user has, and decoding them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...progress import note
from ..blocks import Block, decoded_blocks
from ..entries import SourceFile, archive_entries, existing, file_entry, is_archive, walk
from ..labels import Factor, Labels
from ..pictures import open_picture, resized

ARCHIVE = r"\.(zip|tar|tar\.gz|tgz)"

Reading = tuple[Labels, Iterable[Block]]
Images = dict[str, SourceFile]  # by name


class Reader:
    """Reads one data set from an archive, a folder, or a folder above them.

    Patterns match the end of a file's path, from a slash on, in any letter case.
    """

    DOWNLOADS: str  # a pattern for the names of the data set's own downloads
    FACTORS: tuple[Factor, ...]  # unless they depend on the files

    def __init__(self, path: Path | str, size: int, stack: ExitStack, accepts_part: bool = False) -> None:
        self.path = existing(path)
        self.size = size  # the side that images are stored at
        self.stack = stack  # which keeps archives open
        self.accepts_part = accepts_part
        self.is_partial = False
        self.entries = self._list_files()

    def read(self) -> Reading:
        """The labels, and the images as a stream."""
        raise NotImplementedError

    @classmethod
    def whole_labels(cls) -> Labels:
        """The labels of a whole copy, if they need no files."""
        raise InputError(f"The labels of {cls.__name__} come only with its files. Import the data set.")

    def matching(self, pattern: str, what: str) -> Iterator[tuple[re.Match[str], SourceFile]]:
        """Each file that matches. If there is none, the error says `what` was looked for."""
        search, is_found = re.compile(f"/(?:{pattern})$", re.IGNORECASE).search, False
        for entry in self.entries:
            if match := search(entry.path):
                is_found = True
                yield match, entry
        if not is_found:
            seen = ", ".join(entry.name for entry in self.entries[:3]) or "no files"
            more = f" and {len(self.entries) - 3:,} more" if len(self.entries) > 3 else ""
            raise InputError(
                f"Found no {what} in {self.path}, which holds {seen}{more}. Check that it is the right data "
                "set, and give a folder that holds all of its files."
            )

    def first(self, pattern: str, what: str) -> SourceFile:
        """The first match: plain files come before those in archives, and shallow ones before deep."""
        return next(self.matching(pattern, what))[1]

    def sole(self, pattern: str, what: str) -> SourceFile:
        """The file of a data set that has just one: `path` under any name, or else the first match."""
        is_given = self.entries and self.entries[0].path == self.path.as_posix()
        return self.entries[0] if is_given else self.first(pattern, what)

    def allow_part(self, problem: str) -> None:
        """Refuse a copy that is not whole, as `problem` says, unless a part was asked for."""
        if not self.accepts_part:
            raise InputError(f"{problem}. Get a whole copy, or add --partial, whose results rank apart.")
        self.is_partial = True

    def expect(self, whole: int, what: str, found: int) -> None:
        """Like `allow_part`, if fewer files were `found` than a `whole` copy has."""
        if found < whole:
            self.allow_part(f"{self.path} has {found:,} of the {whole:,} {what}")

    def with_images(self, labels: Labels, files: Images, original: tuple = (), crop: tuple = ()) -> Reading:
        """Decode the files that `labels` name. `original` is their width and height, `crop` a Pillow box."""

        def prepare(content: bytes, entry: SourceFile) -> tuple[np.ndarray, bytes]:
            image = open_picture(content, entry)
            if original and image.size != original:
                raise InputError(
                    f"{entry} is {image.width} × {image.height} pixels, where this data set's images are "
                    f"{original[0]} × {original[1]}. Use the original files, not cropped or resized copies."
                )
            return resized((image.crop(crop) if crop else image).convert("RGB"), self.size), content

        rows = np.union1d(labels.train, labels.test)
        names = zip(rows.tolist(), labels.image_names(rows), strict=True)
        return labels, decoded_blocks({row: files[name] for row, name in names}, prepare)

    def _list_files(self) -> list[SourceFile]:
        """List `path`, looking into archives. `DOWNLOADS` beside it count, so naming one is enough."""
        path, is_expected = self.path, re.compile(self.DOWNLOADS, re.IGNORECASE).fullmatch
        found = list(walk(path)) if path.is_dir() else [file_entry(path)]
        beside = sorted(path.parent.iterdir()) if os.access(path.parent, os.R_OK) else []
        for entry in (file_entry(each) for each in beside if each != path and each.is_file()):
            # An archive beside a folder is most likely the one that it was unpacked from.
            if is_expected(entry.name) and not (path.is_dir() and is_archive(entry)):
                found.append(entry)
        entries = [entry for entry in found if not is_archive(entry)]
        archives = [entry for entry in found if is_archive(entry)]
        for archive in archives:
            is_meant = is_expected(archive.name) or archive.path == path.as_posix()
            if is_meant or archive.name.lower().endswith(".zip"):  # cheap to list; Kaggle's is `archive.zip`
                try:
                    members = archive_entries(archive, self.stack)
                except InputError as error:
                    if is_meant:
                        raise
                    note(f"Passing over an archive: {error}")
                    continue
                entries += members
                archives += [each for each in members if is_archive(each) and is_expected(each.name)]
        return entries


def not_original(file: object, problem: str) -> InputError:
    return InputError(f"{file} {problem}. Check that it is the right data set, and get the original file.")


def bad_line(file: object, line: int, expected: str) -> InputError:
    return InputError(f"Line {line:,} of {file} is not {expected}. It is cut off or changed; get it again.")


def require_shape(file: object, what: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if tuple(shape) != expected:
        raise not_original(file, f"holds {what} of shape {tuple(shape)}, not {expected}")
