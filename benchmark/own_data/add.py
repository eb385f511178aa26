"""`add_data`: a data set and a suite from a user's images and labels."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..data.labels import Labels
from ..data.store import Kind, Store, info_path, read_info
from ..data.writer import write_store
from ..errors import InputError
from ..progress import note
from .copy_search import find_copies
from .images import IMAGES_SAMPLED_FOR_SIZE, check_description, natural_size
from .labelling import DEFAULT_TEST_FRACTION, Labelling, LabelOptions, make_labels
from .leaks import find_leaks
from .names import check_name_is_free, check_name_is_safe
from .sharing.reader import Export, hub_export, local_export
from .sharing.restore import restore
from .sources import Source
from .summary import AddedSuite, single_task_count, task_counts

_IMAGES_AT_ONCE = 64
_DARK = 16  # the most that 12 bits come to in a 16-bit image


def add_data(
    name: str,
    images: Any = None,
    labels: Any = None,
    *,
    test_factors: Sequence[str] | str | None = None,
    dataset: str | os.PathLike | None = None,
    config: str | None = None,
    factors: Sequence[str] | str | None = None,
    split_by: str | None = None,
    test_fraction: float = DEFAULT_TEST_FRACTION,
    bins: Mapping[str, int] | None = None,
    file_column: str | None = None,
    keep_case: bool = False,
    as_text: Sequence[str] | str | None = None,
    encoding: str | None = None,
    drop_duplicates: bool = False,
    image_size: int | None = None,
    kind: str = "other",
    shared_groups: bool = False,
) -> AddedSuite:
    """Make the data set and suite `name`, replacing an earlier one of that name.

    Whatever is left out, merged or found twice is noted on standard error.

    Args:
        name: lower-case letters, digits, - and _.
        images: an array, or a sequence of arrays or Pillow images, with one row of `labels` each; or a
            folder or archive.
        labels: a dict of columns, a DataFrame, or the path of a table. A folder needs none if it has class
            folders or a `metadata.csv`.
        test_factors: the columns that the suite tests. Class folders and exports need none.
        dataset: a Hugging Face id, or any folder that `images` takes, in place of `images`.
        config: the configuration of `dataset`.
        factors: the factors that are not tested; by default every other column.
        split_by: a column that says train and test, or one of groups. Each group stays on one side of the
            splits, and of an episode's support and queries.
        test_fraction: the share of the images that is tested.
        bins: how many bins of equal width to cut columns of numbers into, such as `{"age": 5}`.
        file_column: the column that names or holds the images, if several could.
        keep_case: whether `A` and `a` are different labels.
        as_text: columns to read as they are written, so that `1.1` and `1.10` differ.
        encoding: that of a table which is not UTF-8, such as "cp1251".
        drop_duplicates: whether to leave out copies across the splits and within a class.
        image_size: the stored side in pixels; by default the images' own, up to 128.
        kind: what methods are told about the images: "faces", "curated" or "other".
        shared_groups: whether queries may come from the groups of their support, which inflates scores.

    Returns:
        A summary of the factors and tasks, to print.

    Example:
        images = np.random.default_rng(0).integers(0, 256, (200, 32, 32, 3), np.uint8)
        print(fewdiv.add_data("mine", images, {"pose": ["left", "right"] * 100}, test_factors="pose"))
    """
    check_name_is_safe(name)
    check_description(image_size, kind)
    tested = _names(test_factors)
    options = LabelOptions(
        test_factors=tested,
        factors=None if factors is None else _names(factors),
        split_by=split_by,
        test_fraction=test_fraction,
        bins=dict(bins or {}),
        keep_case=keep_case,
        as_text=_names(as_text),
        shared_groups=shared_groups,
    )
    earlier_fingerprint = _stored_fingerprint(name)

    with ExitStack() as stack:
        source = Source(images, labels, dataset, config, file_column, encoding, tested, stack)
        added = terms = None
        if export := _find_export(source, tested):
            manifest = export.manifest
            as_exported = (
                options == LabelOptions(tested)
                and labels is None
                and not drop_duplicates
                and image_size in (None, manifest.image_size)
                and kind in ("other", manifest.kind)
            )
            if as_exported:
                added = restore(name, export, tested)
            else:
                note("These options change the export, so it gets a fingerprint of its own.")
            source = replace(source, images=None, dataset=export.folder)
            group_column = manifest.column("group") if manifest.has_groups else None
            options = replace(
                options, test_factors=tested or manifest.test_factors, group_column=group_column
            )
            terms = manifest.terms
        if added is None:
            check_name_is_free(name)
            added = _add(name, source, options, image_size, cast(Kind, kind), drop_duplicates, terms)

    if earlier_fingerprint == added.info.fingerprint:
        note(f"This replaces the earlier {name}, with the same fingerprint.")
    elif earlier_fingerprint:
        note(f"This replaces the earlier {name}. Its results, being on other data, will not merge.")
    return added


def _names(given: Sequence[str] | str | None) -> list[str]:
    """Read columns' names from a sequence, or from text with commas."""
    if given is None:
        return []
    names = given.split(",") if isinstance(given, str) else map(str, given)
    return [name.strip() for name in names if name.strip()]


def _stored_fingerprint(name: str) -> str | None:
    if not info_path(name).exists():
        return None
    try:
        return read_info(name).fingerprint
    except InputError:  # damaged, and about to be replaced
        return None


def _find_export(source: Source, tested: Sequence[str]) -> Export | None:
    if source.hub_id:
        return hub_export(source.hub_id, required=not tested)
    if source.folder:
        return local_export(source.folder, source.stack)
    return None


def _add(
    name: str,
    source: Source,
    options: LabelOptions,
    image_size: int | None,
    kind: Kind,
    drop_duplicates: bool,
    terms: str | None,
) -> AddedSuite:
    labelling = make_labels(source.read(), options)
    labels, tested, pictures = labelling.labels, labelling.test_factors, labelling.images.pictures
    sample = range(0, len(labels.values), math.ceil(len(labels.values) / IMAGES_SAMPLED_FOR_SIZE))
    size = int(image_size or natural_size(map(pictures.picture, sample)))
    if drop_duplicates:
        labels = _without_leaks(labelling, size)
    tasks = task_counts(labels, tested, val_factors=tested)
    blocks = pictures.blocks(size)
    store = write_store(
        name, labels, blocks, image_size=size, kind=kind, test_factors=tested, val_factors=tested, terms=terms
    )
    if not drop_duplicates:
        _report_leaks(labelling, store)
    _note_darkness(store)
    return AddedSuite(store.info, tasks, single_task_count(labels, tested), name, tested)


def _without_leaks(labelling: Labelling, size: int) -> Labels:
    """Leave out the copies that inflate scores.

    This decodes the images once more than storing them does, since their places depend on it.
    """
    blocks = ((rows, images) for rows, images, _ in labelling.images.pictures.blocks(size))
    leaks = find_leaks(find_copies(blocks, len(labelling.labels.values)), labelling)
    leaks.report(labelling.images.describe, dropped=True)
    return leaks.removed_from(labelling.labels)


def _report_leaks(labelling: Labelling, store: Store) -> None:
    count = len(labelling.labels.values)

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in np.array_split(np.arange(count), math.ceil(count / _IMAGES_AT_ONCE)):
            yield rows, store.images(rows)

    leaks = find_leaks(find_copies(blocks(), count), labelling)
    leaks.report(labelling.images.describe, dropped=False)


def _note_darkness(store: Store) -> None:
    pixels, _ = store.training_pixels("test")
    brightest = pixels[:_IMAGES_AT_ONCE].max()  # they are stored in a random order
    if brightest <= _DARK:
        note(
            f"The images are nearly black: the brightest pixel of a sample is {brightest} of 255. If they "
            "hold 0 and 1, or 12 bits in 16, scale them to their type's full range and add them again."
        )
