"""Finding an export, here or on the Hub, and reading its labels and images."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...data.bad_files import explain_damage
from ...data.blocks import FILES_A_BLOCK, checksums
from ...data.entries import file_entry
from ...data.labels import Labels
from ...data.parallel import parallel_map
from ...data.pictures import as_rgb, open_picture, resized
from ...data.upgrades import EXPORT_UPGRADES
from ...data.writer import Block
from ...errors import InputError, RunError
from ...versioned import load_versioned
from ..folders import Folder
from .manifest import EXPORT_FORMAT, MANIFEST_FILE, SPLITS, UNUSED_ROWS_FILE, Manifest


@dataclass(frozen=True)
class Export:
    """A folder that `fewdiv data export` wrote. It may have been edited since."""

    folder: Path
    manifest: Manifest

    def labels(self) -> Labels | None:
        """The labels in the Parquet files. None if columns or rows are no longer those of the export."""
        import pyarrow as pa

        tables = {split: [self._label_table(path) for path in self._files(split)] for split in SPLITS}
        every_table = [table for split in SPLITS for table in tables[split]]
        if (self.folder / UNUSED_ROWS_FILE).exists():
            every_table.append(self._unused_rows())
        if not tables["test"] or any(table is None for table in every_table):
            return None
        whole = pa.concat_tables(every_table).sort_by(self.manifest.column("row"))
        if not np.array_equal(self._rows([whole]), np.arange(len(whole))):
            return None

        factors = self.manifest.factors
        values = np.stack([whole[factor.name].to_numpy() for factor in factors], axis=1)
        level_counts = [len(factor.levels) for factor in factors]
        if not ((values >= -1) & (values < level_counts)).all():
            return None
        names = None
        if self.manifest.has_file_names:
            names = np.array(whole[self.manifest.column("file")].to_pylist(), str)
        groups = whole[self.manifest.column("group")].to_numpy() if self.manifest.has_groups else None
        train = self._rows(tables["train"] + tables["validation"])
        val = self._rows(tables["validation"])
        return Labels(factors, values.astype(np.int32), train, val, self._rows(tables["test"]), names, groups)

    def blocks(self) -> Iterator[Block]:
        """The images of all splits."""

        def decode(batch: list[tuple[int, bytes]]) -> Block:
            pixels = []
            for row, content in batch:
                name = f"The image of row {row:,} in {self.folder}"
                pixels.append(resized(as_rgb(open_picture(content, name), name), self.manifest.image_size))
            return np.array([row for row, _ in batch]), np.stack(pixels), checksums(pixels)

        return parallel_map(decode, self._encoded_images())

    def _files(self, split: str) -> list[Path]:
        return sorted((self.folder / "data").glob(f"{split}-*.parquet"))

    def _label_table(self, path: Path) -> Any:
        import datasets
        import pyarrow.parquet as pq

        file_entry(path).head()  # names a Git LFS pointer
        with explain_damage(path, ValueError, OSError), pq.ParquetFile(path) as file:
            if datasets.Features.from_arrow_schema(file.schema_arrow) != self.manifest.features():
                return None
            columns = list(self.manifest.label_features())
            return file.read(columns).select(columns).replace_schema_metadata()

    def _unused_rows(self) -> Any:
        import datasets
        import pyarrow.parquet as pq

        path = self.folder / UNUSED_ROWS_FILE
        with explain_damage(path, ValueError, OSError):
            table = pq.read_table(path)
        schema = datasets.Features(self.manifest.label_features()).arrow_schema
        return table if table.schema.equals(schema) else None

    def _rows(self, tables: list[Any]) -> np.ndarray:
        """The source rows in `tables`, ascending."""
        rows = [table[self.manifest.column("row")].to_numpy() for table in tables]
        return np.sort(np.concatenate([np.empty(0, np.int64), *rows]))

    def _encoded_images(self) -> Iterator[list[tuple[int, bytes]]]:
        import pyarrow.parquet as pq

        row_column, image_column = self.manifest.column("row"), self.manifest.column("image")
        for path in (path for split in SPLITS for path in self._files(split)):
            with explain_damage(path, ValueError, OSError), pq.ParquetFile(path) as file:
                for batch in file.iter_batches(FILES_A_BLOCK, columns=[row_column, image_column]):
                    rows = batch[row_column].to_pylist()
                    contents = [content or b"" for content in batch[image_column].field("bytes").to_pylist()]
                    yield list(zip(rows, contents, strict=True))


def local_export(folder: Folder, stack: ExitStack) -> Export | None:
    """The export that a folder or archive is or holds. One that lies among a user's images is not meant."""
    places = folder.places_of(MANIFEST_FILE)
    if folder.path in places:
        places = [folder.path]
    elif not places or not all(Path(image.path).is_relative_to(places[0]) for image in folder.images):
        return None
    if len(places) > 1:
        raise InputError(
            f"{folder.path} holds several exports, such as {places[0]} and {places[1]}. Give one."
        )
    return _export_in(folder.on_disk(places[0], stack))


def _export_in(folder: Path) -> Export:
    path, fix = folder / MANIFEST_FILE, "Get the export again."
    manifest = load_versioned(
        path, Manifest, newest=EXPORT_FORMAT, kind="export's manifest", fix=fix, upgrades=EXPORT_UPGRADES
    )
    return Export(folder, manifest)


def hub_export(repository: str, required: bool) -> Export | None:
    """The export that a repository on the Hub holds, downloaded. None if it is another data set.

    A failure to ask is left for the `datasets` library to meet, which may have a copy, unless an export is
    `required`.
    """
    import huggingface_hub as hub
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        hub.hf_hub_download(repository, MANIFEST_FILE, repo_type="dataset")
    except Exception as error:  # its releases raise the errors of three different HTTP clients
        lacks_manifest = isinstance(error, EntryNotFoundError) and not isinstance(
            error, LocalEntryNotFoundError
        )
        if required and not lacks_manifest:
            raise _not_fetched(repository, error) from None
        return None
    try:
        folder = hub.snapshot_download(repository, repo_type="dataset")
    except Exception as error:
        raise _not_fetched(repository, error) from None
    return _export_in(Path(folder))


def _not_fetched(repository: str, error: Exception) -> RunError:
    cause = " ".join(str(error).split())[:300]
    return RunError(
        f"{repository} is no folder here, and could not be fetched from the Hub ({cause}). Check the id and "
        "the network, and run `hf auth login` if it is private."
    )
