"""Finding a data set's files in whatever its user has: an archive, a folder, or a folder above them."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..progress import note
from .entries import TAR_SUFFIXES, SourceFile, archive_entries, file_entry, is_clutter


@dataclass(frozen=True)
class Files:
    """Every file at `path`. Patterns match the end of a path, from a slash on, in any letter case."""

    path: Path
    entries: list[SourceFile]
    stack: ExitStack  # closed when the import ends

    def matching(self, pattern: str) -> Iterator[tuple[re.Match[str], SourceFile]]:
        search = re.compile(f"/(?:{pattern})$", re.IGNORECASE).search
        return ((match, entry) for entry in self.entries if (match := search(entry.path)))

    def first(self, pattern: str, what: str) -> SourceFile:
        """The first match: plain files come before those in archives, and shallow ones before deep."""
        for _, entry in self.matching(pattern):
            return entry
        raise self.lacks(what)

    def only(self, pattern: str, what: str) -> SourceFile:
        """The file of a data set that has just one: `path` under any name, or else the first match."""
        if self.entries and self.entries[0].path == self.path.as_posix():
            return self.entries[0]
        return self.first(pattern, what)

    def lacks(self, what: str) -> InputError:
        seen = ", ".join(entry.name for entry in self.entries[:3]) or "no files"
        more = f" and {len(self.entries) - 3:,} more" if len(self.entries) > 3 else ""
        return InputError(
            f"Found no {what} in {self.path}, which holds {seen}{more}. Check that it is the right data "
            "set, and give a folder that holds all of its files."
        )


@contextmanager
def find_files(path: Path, expected: str) -> Iterator[Files]:
    """List `path`, looking into archives. `expected` matches the names of the data set's own downloads.

    Those are also picked up from beside `path`, so that naming one of several files is enough.
    """
    path = existing(path)
    is_expected = re.compile(expected, re.IGNORECASE).fullmatch
    found = list(walk(path)) if path.is_dir() else [file_entry(path)]
    for entry in _beside(path):
        if path.is_dir() and is_archive(entry):
            continue  # most likely the one that the folder was unpacked from
        if is_expected(entry.name):
            found.append(entry)
    with ExitStack() as stack:
        entries = [entry for entry in found if not is_archive(entry)]
        archives = [entry for entry in found if is_archive(entry)]
        for archive in archives:
            if is_expected(archive.name) or archive.path == path.as_posix():
                members = archive_entries(archive, stack)
            elif archive.name.lower().endswith(".zip"):  # cheap to list, and Kaggle's is `archive.zip`
                members = _members_if_readable(archive, stack)
            else:
                continue
            entries += members
            archives += [each for each in members if is_archive(each) and is_expected(each.name)]
        yield Files(path, entries, stack)


def existing(path: Path | str) -> Path:
    """The absolute form of a path that a user gave."""
    path = Path(os.path.abspath(Path(path).expanduser()))
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path


def walk(folder: Path) -> Iterator[SourceFile]:
    """The files under a folder, shallow ones first. Links are followed, each folder once."""
    queue = [folder]
    seen = {folder.resolve()}
    broken_links = []
    for current in queue:
        try:
            children = sorted(os.scandir(current), key=lambda child: child.name)
        except PermissionError:
            if current == folder:
                raise
            note(f"Passing over {current}, which may not be read")
            continue
        for child in children:
            if is_clutter(child.name):
                continue
            if child.is_file():
                yield file_entry(child.path)
            elif child.is_dir() and (real := Path(child.path).resolve()) not in seen:
                seen.add(real)
                queue.append(Path(child.path))
            elif not os.path.exists(child.path):
                broken_links.append(child.path)
    if broken_links:
        note(f"Passing over links that lead nowhere: {len(broken_links):,}, such as {broken_links[0]}")


def _beside(path: Path) -> list[SourceFile]:
    if not os.access(path.parent, os.R_OK):
        return []
    return [file_entry(each) for each in sorted(path.parent.iterdir()) if each != path and each.is_file()]


def is_archive(entry: SourceFile) -> bool:
    return entry.name.lower().endswith((".zip", *TAR_SUFFIXES))


def _members_if_readable(archive: SourceFile, stack: ExitStack) -> list[SourceFile]:
    try:
        return archive_entries(archive, stack)
    except InputError as error:
        note(f"Passing over an archive: {error}")
        return []
