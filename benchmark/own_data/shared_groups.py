"""How many of a stored suite's queries share a group with their support, for `fewdiv data check`.

Only a suite that keeps groups apart stores them. For any other, the user names a factor or a table's column.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np

from ..data.entries import file_entry
from ..data.finder import existing
from ..data.store import Store
from ..errors import InputError
from ..tasks.episodes import suite_episodes
from ..tasks.groups import shared_percent
from ..tasks.suites import custom_suites
from .matching import match_rows
from .splits import group_numbers
from .table import column_key
from .table_files import read_table


def describe_sharing(store: Store, split_by: str | None = None, table: Path | None = None) -> str:
    """Say how many test queries share a group. `split_by` is a factor, or a column of `table`."""
    name = store.info.name
    if table and not split_by:
        raise InputError("--labels needs --split-by, to say which of its columns holds the groups.")
    groups = _named_groups(store, split_by, table) if split_by else store.labels.groups
    if groups is None:
        return (
            f"{name} does not store groups. To count the queries that share one with their support, give "
            "--split-by COLUMN and --labels FILE."
        )
    percents = {}
    for suite in custom_suites():
        if suite.data == name:
            with suppress(InputError):  # it has no task of this kind
                episodes = suite_episodes(suite, store.labels)
                percents[suite.name] = shared_percent(groups, episodes.support, episodes.query)
    shares = ", ".join(f"{percent:.1f}% in {suite}" for suite, percent in percents.items())
    source = f"'{split_by}'" if split_by else "its --split-by"
    text = f"Test queries that share a group with their support, at 5 shots and going by {source}: {shares}."
    if store.labels.groups is None and any(percents.values()):
        text += " That can inflate scores. A suite that is added anew with --split-by keeps groups apart."
    return text


def _named_groups(store: Store, column: str, path: Path | None) -> np.ndarray:
    labels = store.labels
    if path is None:
        for place, factor in enumerate(labels.factors):
            if column_key(factor.name) == column_key(column):
                levels = labels.values[:, place]
                # An image without a label is a group of its own.
                return np.where(levels >= 0, levels, -1 - np.arange(len(levels)))
        raise InputError(f"{store.info.name} does not store '{column}'. Give its table as --labels.")

    table = read_table(file_entry(existing(path)), [column])
    column = table.find(column)
    if labels.names is not None:
        images = [file_entry(f"/{name}") for name in labels.names]
        matched, _ = match_rows(images, store.info.name, table, None)
        row_of = {image.path: row for row, image in enumerate(matched)}
        table = table.take([row_of[image.path] for image in images if image.path in row_of])
    if len(table) != len(labels.values):
        raise InputError(
            f"{table.source} describes {len(table):,} images, and {store.info.name} has "
            f"{len(labels.values):,}. Give the table that it was added with."
        )
    return group_numbers(table, column)
