"""Images and labels that the `datasets` library reads: an id on the Hub, or a folder of Parquet or Arrow."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from ..data.entries import SourceFile, in_memory
from ..errors import InputError, RunError, unknown
from ..files import files_under
from ..progress import note
from .folders import Folder, scratch_folder
from .images import LabelledPictures
from .sharing.reader import MANIFEST_FILE
from .splits import SPLIT_COLUMN, usual_splits
from .table import column_key, table_of

_SAVED_TO_DISK = ("state.json", "dataset_dict.json")


def holds_dataset(folder: Folder) -> bool:
    """Whether a folder's images are inside data files, and not files of their own."""
    names = [file.name.lower() for file in folder.other_files]
    if not folder.images:
        return any(name.endswith((".parquet", ".arrow", ".tar", ".json", ".jsonl", ".csv")) for name in names)
    # A repository may keep pictures for its card beside the data, and a user an export among the images.
    exports = set(folder.places_of(MANIFEST_FILE)) - {folder.path}
    files = [file for file in folder.other_files if exports.isdisjoint(Path(file.path).parents)]
    return any(name.endswith(".arrow") for name in names) or any(map(_embeds_images, files))


def _embeds_images(file: SourceFile) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not file.name.lower().endswith(".parquet"):
        return False
    with file.open() as content, _explain_failure(file.path):
        types = pq.read_schema(content).types
    return any(pa.types.is_struct(each) and each.get_field_index("bytes") >= 0 for each in types)


def read_dataset(
    source: str | Folder, config: str | None, image_column: str | None, stack: ExitStack
) -> LabelledPictures:
    """The images of the splits and their columns of labels, among them `split` if there are several."""
    import datasets

    name = str(source.path) if isinstance(source, Folder) else source
    with _explain_failure(name):
        if isinstance(source, Folder):
            parts = _usual_parts(_load_folder(source, config, stack))
        else:
            parts = _usual_parts(datasets.load_dataset(name, config))
    image_column = _image_column(next(iter(parts.values())).features, image_column, name)

    images: list[SourceFile] = []
    places: list[str] = []
    count = sum(map(len, parts.values()))
    columns: dict[str, list] = defaultdict(lambda: [None] * count)  # a split may lack a column
    class_columns, nested_columns, unread_columns = set(), set(), set()
    for split, part in sorted(parts.items()):
        start = len(places)
        places += [f"row {row:,} of the {split} split of {name}" for row in range(len(part))]
        images += _image_files(part, image_column, places[start:])
        flat = part.remove_columns(image_column).flatten()
        for column, feature in flat.features.items():
            if (values := _labels(flat, column, feature)) is None:
                unread_columns.add(column)
                continue
            columns[column][start : len(places)] = values
            if isinstance(feature, datasets.ClassLabel):
                class_columns.add(column_key(column))
            if column not in part.features:
                nested_columns.add(column_key(column))

    if unread_columns:
        note(f"Columns that hold no labels are left out: {', '.join(sorted(unread_columns))}")
    if not columns:
        raise InputError(f"{name} has no column of labels. Check the data set, and --config.")
    if len(parts) > 1 and SPLIT_COLUMN not in map(column_key, columns):
        columns[SPLIT_COLUMN] = [split for split in sorted(parts) for _ in range(len(parts[split]))]
    table = replace(table_of(columns, name), places=places, class_columns=class_columns)
    return LabelledPictures(images, replace(table, optional_columns=nested_columns))


@contextmanager
def _explain_failure(source: str) -> Iterator[None]:
    try:
        yield
    except ConnectionError as error:
        raise RunError(
            f"Could not reach {source} ({error}). Check the network, or give a local copy."
        ) from None
    except (InputError, RunError):
        raise
    except Exception as error:  # the library has no common class for its errors
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise InputError(f"Could not load {source}: {cause} Check the id or folder, and --config.") from None


def _load_folder(folder: Folder, config: str | None, stack: ExitStack) -> Any:
    import datasets

    # An archive often has one folder around everything.
    parents = [Path(file.path).parent for file in folder.images + folder.other_files]
    shared = Path(os.path.commonpath(parents or [folder.path]))
    is_described = any(shared in folder.places_of(name) for name in ("README.md", *_SAVED_TO_DISK))
    path = folder.on_disk(shared if is_described else folder.path, stack)
    if any((path / name).exists() for name in _SAVED_TO_DISK):
        return datasets.load_from_disk(str(path))

    cache = str(scratch_folder(stack))  # the library converts the files, and nothing needs that again
    # It reports each load to its makers; a local folder needs no network.
    counted = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        builder = datasets.load_dataset_builder(str(path), config, cache_dir=cache)
        files = {str(split): list(paths) for split, paths in builder.config.data_files.items()}
        _note_unread_files(path, [Path(each) for paths in files.values() for each in paths])
        if builder.name == "parquet" and _features_differ(files):
            # Loaded together, every split would get the class names of the first.
            return {split: datasets.Dataset.from_parquet(files[split], cache_dir=cache) for split in files}
        return datasets.load_dataset(str(path), config, cache_dir=cache)
    finally:
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = counted


def _features_differ(files: dict[str, list[str]]) -> bool:
    import datasets
    import pyarrow.parquet as pq

    found = [datasets.Features.from_arrow_schema(pq.read_schema(paths[0])) for paths in files.values()]
    return any(features != found[0] for features in found)


def _note_unread_files(folder: Path, read: list[Path]) -> None:
    """Note the files that the library passes over in silence, as it picks them by their names."""
    suffixes, resolved = {path.suffix for path in read}, {path.resolve() for path in read}
    found = files_under(folder)
    if unread := [path for path in found if path.suffix in suffixes and path.resolve() not in resolved]:
        note(f"Files in no split of this configuration are left out: {len(unread):,}, such as {unread[0]}")


def _usual_parts(loaded: Any) -> dict[str, Any]:
    """The splits for train, val and test; all splits if there are no such."""
    if not isinstance(loaded, dict):
        return {"train": loaded}
    parts = {str(split): part for split, part in loaded.items()}
    kept = usual_splits(parts) or list(parts)
    if others := [f"{split} ({len(parts[split]):,} images)" for split in parts if split not in kept]:
        note(f"Splits other than train, val and test are left out: {', '.join(others)}")
    return {split: parts[split] for split in kept}


def _image_column(features: Any, asked: str | None, source: str) -> str:
    import datasets

    found = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
    if asked and asked not in found:
        raise unknown("image column", asked, found)
    if not found:
        raise InputError(f"{source} has no column of images. Check the data set.")
    if len(found) > 1 and not asked:
        raise InputError(f"{source} has the image columns {', '.join(found)}. Pick one with --file-column.")
    return asked or found[0]


def _image_files(part: Any, column: str, places: list[str]) -> list[SourceFile]:
    """Each image of a split, called by the file that it came from where that is known."""
    import datasets

    encoded = part.select_columns(column).cast_column(column, datasets.Image(decode=False))
    paths = encoded.with_format("arrow")[:].flatten()[f"{column}.path"].to_pylist()
    files = []
    for row, (path, place) in enumerate(zip(paths, places, strict=True)):
        name = f"{path} ({place})" if path else f"The image in {place}"
        files.append(SourceFile(name, partial(_open_image, encoded, column, row)))
    return files


def _open_image(encoded: Any, column: str, row: int) -> IO[bytes]:
    from datasets.utils.file_utils import xopen

    image = encoded[row][column] or {"bytes": b""}
    if image["bytes"] is not None:
        return in_memory(image["bytes"])
    with xopen(image["path"], "rb") as file:  # the path may lead into an archive
        return in_memory(file.read())


def _labels(part: Any, column: str, feature: Any) -> list | None:
    """A column's values, or lists of them, with this split's own class names. None if they are no labels."""
    import datasets

    item = feature[0] if isinstance(feature, list) else getattr(feature, "feature", feature)
    if not isinstance(item, datasets.Value | datasets.ClassLabel):
        return None
    values = part.select_columns(column).with_format("arrow")[:][column].to_pylist()
    if isinstance(item, datasets.Value):
        return values

    def class_name(number: Any) -> Any:
        if isinstance(number, list):
            return list(map(class_name, number))
        if number is None or number < 0:
            return None
        if number >= len(item.names):
            raise InputError(f"'{column}' has class {number}, but only {len(item.names)} names. Add them.")
        return item.names[number]

    return list(map(class_name, values))
