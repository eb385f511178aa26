"""Images and labels from Hugging Face `datasets`: an id on the Hub, or a folder."""

from functools import partial
from pathlib import Path
from typing import IO, Any

from ..data.entries import SourceFile, in_memory
from ..errors import InputError, RunError, unknown
from ..progress import note
from .splits import SPLIT_COLUMN, usual_splits
from .table import LabelTable, table_of


def read_dataset(
    source: str, config: str | None, image_column: str | None
) -> tuple[list[SourceFile], LabelTable]:
    """The images of the splits and their plain columns, among them `split` if there are several."""
    import datasets

    parts = _load(source, config)
    kept = usual_splits(parts) or parts
    if others := [split for split in parts if split not in kept]:
        note(f"Splits other than train, val and test are left out: {', '.join(others)}")
    parts = {split: parts[split] for split in kept}
    features = next(iter(parts.values())).features
    pictures = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
    if image_column and image_column not in pictures:
        raise unknown("image column", image_column, pictures)
    if not image_column and len(pictures) != 1:
        found = f"the image columns {', '.join(pictures)}. Pick one with --file-column"
        raise InputError(f"{source} has {found if pictures else 'no column of images. Check the data set'}.")
    image_column = image_column or pictures[0]
    plain = {
        name: kind
        for name, kind in features.items()
        if isinstance(kind, datasets.Value | datasets.ClassLabel)
    }
    entries: list[SourceFile] = []
    columns: dict[str, list] = {name: [] for name in plain}
    for split, part in sorted(parts.items()):
        files = part.select_columns(image_column).cast_column(image_column, datasets.Image(decode=False))
        entries += [
            SourceFile(
                f"image {row} of the {split} split of {source}", partial(_open, files, image_column, row)
            )
            for row in range(len(part))
        ]
        for name, kind in plain.items():
            values = (
                part.with_format("arrow")[name].to_pylist() if name in part.features else [None] * len(part)
            )
            if isinstance(kind, datasets.ClassLabel):
                values = [None if value is None or value < 0 else kind.names[value] for value in values]
            columns[name] += values
    if len(parts) > 1 and SPLIT_COLUMN not in map(str.lower, columns):
        columns[SPLIT_COLUMN] = [split for split, part in sorted(parts.items()) for _ in range(len(part))]
    return entries, table_of(columns, source)


def _load(source: str, config: str | None) -> dict[str, Any]:
    import datasets

    folder = Path(source).expanduser()
    counted = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
    # The library reports each load to its makers; a local folder needs no network.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = counted and not folder.is_dir()
    try:
        if any((folder / name).exists() for name in ("state.json", "dataset_dict.json")):
            loaded = datasets.load_from_disk(str(folder))
        else:
            loaded = datasets.load_dataset(str(folder) if folder.is_dir() else source, config)
    except ConnectionError as error:
        raise RunError(
            f"Could not reach {source} ({error}). Check the network, or give a local copy."
        ) from None
    except Exception as error:  # the library has no common class for its errors
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise InputError(f"Could not load {source}: {cause} Check the id or folder, and --config.") from None
    finally:
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = counted
    return (
        {str(split): part for split, part in loaded.items()}
        if isinstance(loaded, dict)
        else {"train": loaded}
    )


def _open(files: Any, column: str, row: int) -> IO[bytes]:
    from datasets.utils.file_utils import xopen

    image = files[row][column] or {"bytes": b""}
    if image["bytes"] is not None:
        return in_memory(image["bytes"])
    with xopen(image["path"], "rb") as file:  # the path may lead into an archive
        return in_memory(file.read())
