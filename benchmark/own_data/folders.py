"""A local folder or archive of images, labelled by a table, by its metadata files or by its class folders."""

import posixpath
import re
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from PIL import Image

from ..data.bad_files import explain_damage
from ..data.entries import SourceFile, archive_entries, file_entry
from ..data.finder import existing, is_archive, walk
from ..errors import InputError
from ..files import draft_folder, explain_full_disk, safe_name
from ..home import cache_home
from ..progress import note
from .images import LabelledPictures
from .matching import match_rows, relative_names
from .splits import SPLIT_COLUMN, SPLIT_WORDS, usual_splits
from .table import LabelTable, concatenate

CLASS_COLUMN = "label"
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
_METADATA_NAMES = {f"metadata{suffix}" for suffix in _TABLE_SUFFIXES}
_NEVER_IMAGES = re.compile(r"(readme|licen[cs]e).*|thumbs\.db|desktop\.ini|.*\.(md|py|ipynb)", re.IGNORECASE)
_PATTERN_SIGNS = re.compile(r"[*?\[]|::")
_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(sorted(SPLIT_WORDS))})(?![a-z])")


@dataclass(frozen=True)
class Folder:
    """The files in a folder or an archive, at any depth."""

    path: Path
    images: list[SourceFile]
    other_files: list[SourceFile]

    @property
    def metadata_files(self) -> list[SourceFile]:
        return [file for file in self.other_files if file.name.lower() in _METADATA_NAMES]

    def places_of(self, name: str) -> list[Path]:
        """The folders that hold a file of this name."""
        return [Path(file.path).parent for file in self.other_files if file.name == name]

    def on_disk(self, top: Path, stack: ExitStack) -> Path:
        """The part below `top` as a folder that a library can be given.

        If `top` is in an archive or could be taken for a pattern, it is a copy that ends with `stack`.
        """
        if top.is_dir() and not _PATTERN_SIGNS.search(str(top.resolve())):
            return top
        copy = scratch_folder(stack).resolve() / safe_name(top.name)
        below = [file for file in self.images + self.other_files if Path(file.path).is_relative_to(top)]
        for file in sorted(below, key=lambda file: file.offset):
            path = (copy / Path(file.path).relative_to(top)).resolve()
            if not path.is_relative_to(copy):
                raise InputError(f"{file} leads out of its archive. Unpack that, and give the folder.")
            with explain_full_disk(path), explain_damage(file), file.opener() as content:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as written:
                    shutil.copyfileobj(content, written)
        return copy


def scratch_folder(stack: ExitStack) -> Path:
    """An empty folder that lasts as long as `stack`, and whose path cannot be taken for a pattern."""
    is_plain = not _PATTERN_SIGNS.search(str(cache_home().resolve()))
    return stack.enter_context(draft_folder(cache_home() if is_plain else None))


def list_folder(path: Path | str, stack: ExitStack) -> Folder:
    """List a folder or an archive, and keep archives open as long as `stack`.

    A folder with zip files and no images stands for their content.
    """
    path = existing(path)
    if path.is_dir():
        files = list(walk(path))
    elif is_archive(file_entry(path)):
        files = archive_entries(file_entry(path), stack)
    else:
        raise InputError(f"{path} is a file. Give the folder of images, or a zip or tar of it.")
    suffixes = tuple(suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN)
    if path.is_dir() and not any(file.name.lower().endswith(suffixes) for file in files):
        for archive in [file for file in files if file.name.lower().endswith(".zip")]:
            files.remove(archive)
            files += archive_entries(archive, stack)
    images = [file for file in files if file.name.lower().endswith(suffixes)]
    other_files = [file for file in files if not file.name.lower().endswith(suffixes)]
    return Folder(path, images, other_files)


def label_by_table(folder: Folder, table: LabelTable, file_column: str | None) -> LabelledPictures:
    """The images that `table` names. It alone decides the split, unless the user asks for the folders'."""
    images, table = match_rows(folder.images, folder.path, table, file_column)
    _note_unlisted(folder, images, table.source)
    layout = _Layout(folder)
    splits = [layout.splits[image.path] for image in images]
    if SPLIT_COLUMN not in table.columns and all(splits) and usual_splits(set(splits)):
        table = table.with_column(SPLIT_COLUMN, splits)
        table = replace(table, optional_columns=table.optional_columns | {SPLIT_COLUMN})
    return _in_order_of_names(images, table)


def label_by_metadata(
    folder: Folder, read_table: Callable[[SourceFile], LabelTable], file_column: str | None
) -> LabelledPictures | None:
    """The images that the folder's metadata files name, if it has any. Each describes the images below it."""
    images, tables = [], []
    for file in folder.metadata_files:
        parent = posixpath.dirname(file.path)
        below = [image for image in folder.images if image.path.startswith(f"{parent}/")]
        if not below:
            note(f"{file} is passed over, since there are no images beside it or below.")
            continue
        matched, table = match_rows(below, parent, read_table(file), file_column)
        images += matched
        tables.append(table)
    if not tables:
        return None
    source = tables[0].source if len(tables) == 1 else f"the metadata files in {folder.path}"
    table = concatenate(tables, source)
    _note_unlisted(folder, images, source)
    if SPLIT_COLUMN not in table.columns:
        images, table = _split_by_folders(_Layout(folder), images, table)
    return _in_order_of_names(images, table)


def label_by_class_folders(folder: Folder) -> LabelledPictures:
    """Each image with its folder as `label`. Nested folders are also offered as `folder1`, `folder2`, …"""
    note_unread_files(folder, tables_too=True)
    layout = _Layout(folder)
    table = LabelTable(f"the folders of {folder.path}", {}, [image.path for image in folder.images])
    images, table = _split_by_folders(layout, folder.images, table)

    # The whole path, since `Greek/character01` and `Latin/character01` are two classes.
    paths = [layout.classes[image.path] for image in images]
    depth = max(map(len, paths))
    if depth == 0:
        raise InputError(
            f"{folder.path} has no class folders and no metadata.csv, so its images have no labels. Give a "
            "table as --labels, or put each class in a folder of its own."
        )
    levels = enumerate(zip_longest(*paths, fillvalue=""), start=1)
    nested = {f"folder{level}": list(names) for level, names in levels if depth > 1}
    classes = {CLASS_COLUMN: ["/".join(path) for path in paths], **nested}
    table = replace(
        table,
        columns=classes | table.columns,
        class_columns=frozenset(classes),
        optional_columns=frozenset(nested),
    )
    return _in_order_of_names(images, table)


def _note_unlisted(folder: Folder, listed: Sequence[SourceFile], source: str) -> None:
    paths = {image.path for image in listed}
    if unlisted := [image for image in folder.images if image.path not in paths]:
        note(f"Images with no row in {source} are left out: {len(unlisted):,}, such as {unlisted[0]}")


def note_unread_files(folder: Folder, tables_too: bool = False) -> None:
    """Note the files of no known image format, which no table would miss."""
    others = [file for file in folder.other_files if not _NEVER_IMAGES.fullmatch(file.name)]
    tables = [file for file in others if file.name.lower().endswith(_TABLE_SUFFIXES)]
    if tables and tables_too:
        note(f"{tables[0]} is not read. If it holds the labels, give it as --labels.")
    if files := [file for file in others if not file.name.lower().endswith(_TABLE_SUFFIXES)]:
        note(f"Files of no known image format are left out: {len(files):,}, such as {files[0]}")


def _in_order_of_names(images: list[SourceFile], table: LabelTable) -> LabelledPictures:
    """Sort the images, so that the store depends on neither the table's order nor the disk's."""
    names = relative_names(images)
    first_row: dict[str, int] = {}
    for row, image in enumerate(images):
        earlier = first_row.setdefault(image.path, row)
        if earlier != row:
            raise InputError(
                f"{names[row]} is listed twice: at {table.places[earlier]} and {table.places[row]}. Keep one "
                "row an image."
            )
    order = sorted(range(len(images)), key=names.__getitem__)
    return LabelledPictures(images, table, names).take(order)


class _Layout:
    """Which depth of folders names splits, and which depths name classes. File names never count."""

    def __init__(self, folder: Folder) -> None:
        paths = [tuple(name.split("/")[:-1]) for name in relative_names(folder.images)]
        described = {posixpath.basename(posixpath.dirname(file.path)) for file in folder.metadata_files}
        self.split_folders: dict[str, str] = {}  # the word for train, val or test in each one's name
        split_depth, class_depths = 0, []
        for depth in range(max(map(len, paths))):
            here = {path[depth] for path in paths if len(path) > depth}
            parents = {path[depth] for path in paths if len(path) > depth + 1}
            words = _split_words(here)
            # Folders with other names beside them may be classes, such as boat, train and test, unless
            # they are the most and hold labels of their own.
            hold_labels = bool(words.keys() & (parents | described))
            are_splits = len(words) == len(here) or (hold_labels and 2 * len(words) > len(here))
            if are_splits and not self.split_folders:
                split_depth, self.split_folders = depth, words
            elif len(here) > 1 and len(words) < len(here):
                class_depths.append(depth)

        # By each image's path: its word for a split, or "" outside their folders, and its class folders.
        self.splits, self.classes = {}, {}
        for image, path in zip(folder.images, paths, strict=True):
            name = path[split_depth] if split_depth < len(path) else ""
            self.splits[image.path] = self.split_folders.get(name, "")
            self.classes[image.path] = [path[depth] for depth in class_depths if depth < len(path)]


def _split_words(folders: set[str]) -> dict[str, str]:
    """The split of each folder that names one, if these hold train and another.

    Their names must be alike but for the word: seg_train and seg_test are splits, train_station and
    test_tube are not.
    """
    words, patterns = {}, {}
    for name in sorted(folders):
        if found := _SPLIT_WORD.search(name.lower()):
            words[name] = found[0]
            patterns[name] = _SPLIT_WORD.sub("*", name.lower(), count=1)
    for pattern, _ in Counter(patterns.values()).most_common():
        alike = {name: word for name, word in words.items() if patterns[name] == pattern}
        if usual_splits(set(alike.values())):
            return alike
    return {}


def _split_by_folders(
    layout: _Layout, images: list[SourceFile], table: LabelTable
) -> tuple[list[SourceFile], LabelTable]:
    """Add the column `split` if there are folders for train and test, and drop the images outside them."""
    splits = [layout.splits[image.path] for image in images]
    if not usual_splits(set(splits)):
        if layout.split_folders:
            folders = ", ".join(layout.split_folders)
            note(f"Of the folders {folders}, not enough have labels to give the split, so it is random.")
        return images, table
    if outside := [image for image, split in zip(images, splits, strict=True) if not split]:
        note(
            f"Images outside the folders {', '.join(layout.split_folders)} are left out: {len(outside):,}, "
            f"such as {outside[0]}"
        )
    inside = [row for row, split in enumerate(splits) if split]
    return [images[row] for row in inside], table.with_column(SPLIT_COLUMN, splits).take(inside)
