"""Writing a suite as a Hugging Face data set."""

import io
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...data.catalog import catalog, open_store
from ...data.labels import Factor, Labels
from ...data.parallel import parallel_map
from ...data.store import Store
from ...errors import InputError, RunError
from ...files import DRAFT_PREFIX, draft_folder
from ...progress import Advance, note, track
from ...tasks.suites import Suite, custom_suite_names, declared_suites, get_suite
from ..summary import first_levels
from .reader import EXPORT_FORMAT, MANIFEST_FILE, SPLITS, UNUSED_ROWS_FILE, Manifest

# In bytes of pixels, before PNG compresses them.
_FILE_BYTES = 1_000_000_000
_ROW_GROUP_BYTES = 8_000_000
_CARD_FILE = "README.md"
_LEVELS_SHOWN = 20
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
    _refuse_forbidden(suite)
    out = Path(out).expanduser()
    _take_back(out)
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
        note(
            "The card states no terms. Check that you may pass these images on, and state them with --terms."
        )
    return manifest


def _suite_of(name: str) -> Suite:
    """The suite of the published kind that `name` stands for. A data set stands for its first."""
    if name in catalog() and name not in declared_suites() and name not in custom_suite_names():
        return next(suite for suite in declared_suites().values() if suite.data == name)
    suite = get_suite(name)
    if clash := suite.name_clash():
        raise InputError(clash)
    return get_suite(suite.base_name)


def _refuse_forbidden(suite: Suite) -> None:
    for name in () if suite.is_custom else (suite.data, suite.train_data):
        data = catalog()[name]
        if not data.shareable:
            raise InputError(
                f"The terms of {data.title} do not allow passing it on ({data.licence}). Others get the same "
                f"data with `fewdiv data get {name}`."
            )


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

    labels = store.labels
    split_rows = np.setdiff1d(labels.train, labels.val), labels.val, labels.test
    splits = {split: rows for split, rows in zip(SPLITS, split_rows, strict=True) if len(rows)}
    (out / "data").mkdir(parents=True)
    with track(f"Exporting {manifest.suite}", len(labels.train) + len(labels.test)) as advance:
        for split, rows in splits.items():
            parts = _parts(rows, manifest.image_size, _FILE_BYTES)
            for number, part in enumerate(parts):
                path = out / "data" / f"{split}-{number:05}-of-{len(parts):05}.parquet"
                _write_images(path, store, manifest, part, advance)

    unused = np.setdiff1d(np.arange(len(labels.values)), np.concatenate(split_rows))
    if len(unused):
        pq.write_table(pa.table(_label_columns(labels, manifest, unused)), out / UNUSED_ROWS_FILE)
    sizes = {split: len(rows) for split, rows in splits.items()}
    (out / _CARD_FILE).write_text(card(manifest, sizes), encoding="utf-8")
    (out / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")


def _take_back(out: Path) -> None:
    """Return to its draft what an export had moved into `out` when it was killed."""
    for manifest in out.glob(f"{DRAFT_PREFIX}*/{MANIFEST_FILE}"):
        for name in ("data", UNUSED_ROWS_FILE, _CARD_FILE):
            if (out / name).exists() and not manifest.with_name(name).exists():
                (out / name).replace(manifest.with_name(name))


def _parts(rows: np.ndarray, image_size: int, most_bytes: int) -> list[np.ndarray]:
    total_bytes = len(rows) * image_size**2 * 3
    return np.array_split(rows, math.ceil(total_bytes / most_bytes))


def _write_images(path: Path, store: Store, manifest: Manifest, rows: np.ndarray, advance: Advance) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = manifest.features().arrow_schema

    def row_group(group: np.ndarray) -> Any:
        columns = _label_columns(store.labels, manifest, group)
        columns[manifest.column("image")] = [{"bytes": _png(image)} for image in store.images(group)]
        return pa.table(columns, schema)

    with pq.ParquetWriter(path, schema) as writer:
        for table in parallel_map(row_group, _parts(rows, manifest.image_size, _ROW_GROUP_BYTES)):
            writer.write_table(table)
            advance(len(table))


def _label_columns(labels: Labels, manifest: Manifest, rows: np.ndarray) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for index, factor in enumerate(labels.factors):
        columns[factor.name] = labels.values[rows, index].astype(np.int64)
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
    lines = [
        "---",
        metadata.to_yaml(),
        "---",
        "",
        f"# {_plain(manifest.suite)}",
        "",
        "A suite of few-shot image tasks for the fewdiv benchmark. Its images were converted to RGB",
        f"and resized to {manifest.image_size} × {manifest.image_size} pixels. {extent}Its fingerprint is",
        f"`{manifest.fingerprint}`.",
        "",
        "```",
        f"fewdiv data add {manifest.suite} --dataset ID_OR_FOLDER",
        "```",
        "",
        "Under this name, and with the files unchanged, that gives the same fingerprint and episodes.",
        "",
        "## Factors",
        "",
        "Each is a column of class numbers, with -1 for no label.",
        "",
        "| factor | tested | levels | names |",
        "|---|---|---|---|",
        *(_factor_row(factor, manifest) for factor in manifest.factors),
        "",
        "## Splits",
        "",
        "| split | images |",
        "|---|---|",
        *(f"| {split} | {size:,} |" for split, size in sizes.items()),
        "",
        "Methods are tuned on validation. For a test, they train on train and validation together.",
        *([_GROUPS.format(manifest.column("group"))] if manifest.has_groups else []),
        "",
        "## Terms",
        "",
        _plain(manifest.terms or _NO_TERMS),
    ]
    return "\n".join(lines) + "\n"


def _factor_row(factor: Factor, manifest: Manifest) -> str:
    tested = "yes" if factor.name in manifest.test_factors else "no"
    names = _plain(first_levels(factor, _LEVELS_SHOWN))
    return f"| {_plain(factor.name)} | {tested} | {len(factor.levels):,} | {names} |"


def _plain(text: str) -> str:
    """`text` on one line, such that Markdown shows it as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~$#]|^[-+]", r"\\\g<0>", " ".join(text.split()))
