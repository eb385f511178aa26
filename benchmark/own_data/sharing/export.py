"""Writing a suite as a Hugging Face data set."""

import io
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...data.blocks import parallel_map
from ...data.catalog import catalog, open_store
from ...data.labels import Labels
from ...data.store import Store
from ...errors import InputError, RunError
from ...files import DRAFT_PREFIX, draft_folder
from ...progress import note, track
from ...tasks.suites import Suite, custom_suite_names, declared_suites, get_suite
from ..factors import some
from .reader import EXPORT_FORMAT, MANIFEST_FILE, SPLITS, UNUSED_ROWS_FILE, Manifest

# In bytes of pixels, before PNG compresses them.
_FILE_BYTES = 1_000_000_000
_ROW_GROUP_BYTES = 8_000_000
_NO_TERMS = "None were stated. Ask the owner of the images before you use them or pass them on."
_GROUPS = "Images with the same `{}` are in one split, and an episode's queries share none with its support."


def export_data(name: str, out: Path | str, terms: str | None = None) -> Manifest:
    """Write the suite or data set `name` into the new or empty folder `out`.

    `terms` is a sentence for the card, such as a licence and whom to credit. It follows any that the data
    came with.

    Example:
        export_data("cmu", "cmu-export", terms="Free for educational use. Credit: Tom Mitchell.")
    """
    suite = _suite_of(name)
    for needed in () if suite.is_custom else (suite.data, suite.train_data):
        data = catalog()[needed]
        if not data.shareable:
            raise InputError(
                f"The terms of {data.title} do not allow passing it on ({data.licence}). Others get the same "
                f"data with `fewdiv data get {needed}`."
            )
    out = Path(out).expanduser()
    # An export that was killed as it moved its files in still has its manifest in its draft.
    for unmoved in out.glob(f"{DRAFT_PREFIX}*/{MANIFEST_FILE}"):
        for moved in ("data", "README.md", UNUSED_ROWS_FILE):
            if (out / moved).exists() and not unmoved.with_name(moved).exists():
                (out / moved).replace(unmoved.with_name(moved))
    # Hidden files may be there, so that a fresh clone of the repository on the Hub will do.
    if out.exists() and not (out.is_dir() and all(path.name.startswith(".") for path in out.iterdir())):
        raise InputError(f"{out} is in use. Give --out a new or empty folder.")
    store = open_store(suite.data)
    manifest = _manifest(suite, store, terms)
    try:
        with draft_folder(out) as draft:
            _write_files(draft, store, manifest)
            # The manifest goes last, so that what a killed export leaves is never taken for a whole one.
            for path in sorted(draft.iterdir(), key=lambda path: path.name == MANIFEST_FILE):
                path.replace(out / path.name)
    except OSError as error:
        raise RunError(f"Could not write to {out} ({error}). Give --out another folder.") from None
    if manifest.terms is None:
        note("The card states no terms. Check that you may share these images, and state them with --terms.")
    return manifest


def _suite_of(name: str) -> Suite:
    """The suite of the published kind that `name` stands for. A data set stands for its first."""
    if name in catalog() and name not in declared_suites() and name not in custom_suite_names():
        return next(suite for suite in declared_suites().values() if suite.data == name)
    suite = get_suite(name)
    if clash := suite.name_clash():
        raise InputError(clash)
    return get_suite(suite.base_name)


def _manifest(suite: Suite, store: Store, added_terms: str | None) -> Manifest:
    info = store.info
    terms = info.terms
    if not suite.is_custom:
        data = catalog()[suite.data]
        terms = f"{data.credit}. Licence: {data.licence}."
    if added_terms and added_terms.strip() not in (terms or ""):
        terms = f"{terms or ''} {added_terms}".strip()
    return Manifest(
        **info.model_dump(exclude={"format", "test_factors", "terms"}),
        format=EXPORT_FORMAT,
        suite=suite.name,
        data=suite.data,
        from_catalog=not suite.is_custom,
        content_key=store.content_key,
        test_factors=suite.test_factors,
        has_file_names=store.labels.names is not None,
        has_groups=store.labels.groups is not None,
        terms=terms,
    )


def _write_files(out: Path, store: Store, manifest: Manifest) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    labels, schema = store.labels, manifest.features().arrow_schema

    def row_group(rows: np.ndarray) -> Any:
        columns = _label_columns(labels, manifest, rows)
        columns[manifest.column("image")] = [{"bytes": _png(image)} for image in store.images(rows)]
        return pa.table(columns, schema)

    def in_parts(rows: np.ndarray, most_bytes: int) -> list[np.ndarray]:
        return np.array_split(rows, math.ceil(len(rows) * manifest.image_size**2 * 3 / most_bytes))

    split_rows = np.setdiff1d(labels.train, labels.val), labels.val, labels.test
    splits = {split: rows for split, rows in zip(SPLITS, split_rows, strict=True) if len(rows)}
    (out / "data").mkdir(parents=True)
    with track(f"Exporting {manifest.suite}", len(labels.train) + len(labels.test)) as advance:
        for split, rows in splits.items():
            parts = in_parts(rows, _FILE_BYTES)
            for number, part in enumerate(parts):
                path = out / "data" / f"{split}-{number:05}-of-{len(parts):05}.parquet"
                with pq.ParquetWriter(path, schema) as writer:
                    for table in parallel_map(row_group, in_parts(part, _ROW_GROUP_BYTES)):
                        writer.write_table(table)
                        advance(len(table))

    unused = np.setdiff1d(np.arange(len(labels.values)), np.concatenate(split_rows))
    if len(unused):
        pq.write_table(pa.table(_label_columns(labels, manifest, unused)), out / UNUSED_ROWS_FILE)
    sizes = {split: len(rows) for split, rows in splits.items()}
    (out / "README.md").write_text(card(manifest, sizes), encoding="utf-8")
    (out / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")


def _label_columns(labels: Labels, manifest: Manifest, rows: np.ndarray) -> dict[str, Any]:
    names = [factor.name for factor in labels.factors]
    columns: dict[str, Any] = dict(zip(names, labels.values[rows].T.astype(np.int64), strict=True))
    columns[manifest.column("row")] = rows.astype(np.int64)
    if manifest.has_file_names:
        columns[manifest.column("file")] = labels.image_names(rows)
    if labels.groups is not None:
        columns[manifest.column("group")] = labels.groups[rows].astype(np.int64)
    return columns


def _png(pixels: np.ndarray) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    return content.getvalue()


def card(manifest: Manifest, sizes: Mapping[str, int]) -> str:
    """Write the README, which the Hub shows and in which `datasets.load_dataset` finds the splits."""
    from huggingface_hub import DatasetCardData

    data_files = [{"split": split, "path": f"data/{split}-*.parquet"} for split in sizes]
    metadata = DatasetCardData(
        pretty_name=manifest.suite,
        license="other" if manifest.terms else "unknown",
        task_categories=["image-classification"],
        tags=["fewdiv", "few-shot"],
        configs=[{"config_name": "default", "data_files": data_files}],
    )
    extent = "Only a part of the data set is here. " if manifest.partial else ""
    factor_rows = ""
    for factor in manifest.factors:
        tested = "yes" if factor.name in manifest.test_factors else "no"
        names = _plain(some(factor.levels, count=20))
        factor_rows += f"| {_plain(factor.name)} | {tested} | {len(factor.levels):,} | {names} |\n"
    split_rows = "\n".join(f"| {split} | {size:,} |" for split, size in sizes.items())
    groups = _GROUPS.format(manifest.column("group")) if manifest.has_groups else ""
    return f"""---
{metadata.to_yaml()}
---
# {_plain(manifest.suite)}

A suite of few-shot image tasks for the fewdiv benchmark. Its images were converted to RGB and resized to
{manifest.image_size} × {manifest.image_size} pixels. {extent}Its fingerprint is `{manifest.fingerprint}`.

With the files unchanged, `fewdiv data add {manifest.suite} --dataset ID_OR_FOLDER` gives the same episodes.

## Factors
Each is a column of class numbers, with -1 for no label.

| factor | tested | levels | names |
|---|---|---|---|
{factor_rows}
## Splits
Methods are tuned on validation. For a test, they train on train and validation together. {groups}

| split | images |
|---|---|
{split_rows}

## Terms
{_plain(manifest.terms or _NO_TERMS)}
"""


def _plain(text: str) -> str:
    """`text` on one line, such that Markdown shows it as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~$#]|^[-+]", r"\\\g<0>", " ".join(text.split()))
