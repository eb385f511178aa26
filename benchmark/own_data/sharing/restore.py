"""Storing an export as the suite that it was written from."""

from collections.abc import Sequence

from ...data import catalog
from ...data.store import info_path
from ...data.writer import write_store
from ...progress import note
from ..names import check_name_is_free
from ..summary import AddedSuite, single_task_count, task_counts
from ..table import column_key
from .reader import Export


def restore(name: str, export: Export, asked: Sequence[str]) -> AddedSuite | None:
    """Store an export as it stands. None if its columns or rows have changed, so that it is ordinary data."""
    manifest = export.manifest
    edited = (
        f"{export.folder} was edited after its export, or is not whole, so it gets a fingerprint of its own."
    )
    labels = export.labels()
    if labels is None:
        note(edited)
        return None
    factor_of = {column_key(factor.name): factor.name for factor in manifest.factors}
    tested = tuple(
        dict.fromkeys(factor_of.get(column_key(each), each) for each in asked or manifest.test_factors)
    )
    # Under its own name, a data set of the catalog is restored as that, with all of its suites.
    as_catalog = (
        manifest.from_catalog
        and manifest.data in catalog.catalog()
        and name in (manifest.suite, manifest.data)
        and set(tested) == set(manifest.test_factors)
    )
    if as_catalog:
        catalog.protect_own_data(manifest.data)
    elif manifest.from_catalog or name != manifest.suite or info_path(name).exists():
        # A user's suite needs its name for its episodes, so it keeps one that fewdiv has taken since.
        check_name_is_free(name)
    val_factors = tested if manifest.val_factors else ()
    tasks = task_counts(labels, tested, val_factors)
    store = write_store(
        manifest.data if as_catalog else name,
        labels,
        export.blocks(),
        image_size=manifest.image_size,
        kind=manifest.kind,
        concepts=manifest.concepts,
        partial=manifest.partial,
        test_factors=() if as_catalog else tested,
        val_factors=val_factors,
        required_fingerprint=manifest.fingerprint if as_catalog else None,
        exported_as=(manifest.fingerprint, manifest.content_key),
        terms=manifest.terms,
    )
    suite = manifest.suite if as_catalog else name
    if store.info.fingerprint != manifest.fingerprint:
        note(edited)
    elif suite != manifest.suite:
        note(
            f"This was exported as {manifest.suite}. A suite's name is part of what fixes its episodes, so "
            f"add it as {manifest.suite} to compare results with its author."
        )
    elif set(tested) != set(manifest.test_factors):
        note(f"The export tests {', '.join(manifest.test_factors)}, so its author's episodes are other ones.")
    return AddedSuite(store.info, tasks, single_task_count(labels, tested), suite, tested)
