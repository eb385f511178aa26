"""From a table to `Labels`: which columns are factors, and which rows are in which split."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..data.labels import Factor, Labels
from ..errors import InputError
from ..progress import note
from .factors import NO_LABEL, factor_of, natural_order, some
from .folders import CLASS_COLUMN
from .images import LabelledPictures
from .lists import expand_list_column
from .splits import SPLIT_COLUMN, Groups, group_numbers, names_splits, settle_split, split_rows
from .summary import MIN_CLASS
from .table import UNNAMED, LabelTable, column_key

DEFAULT_TEST_FRACTION = 0.25
MAX_FACTOR_NAME = 200  # as in a result file


@dataclass(frozen=True)
class LabelOptions:
    """The arguments of `add_data` that say how labels are read. Columns are as the user typed them."""

    test_factors: Sequence[str]
    factors: Sequence[str] | None = None
    split_by: str | None = None
    test_fraction: float = DEFAULT_TEST_FRACTION
    bins: Mapping[str, int] = field(default_factory=dict)
    keep_case: bool = False
    as_text: list[str] = field(default_factory=list)
    shared_groups: bool = False
    group_column: str | None = None  # an export's, whose groups hold although another column gives its splits


@dataclass(frozen=True)
class Labelling:
    images: LabelledPictures  # one for each row of `labels`
    labels: Labels
    test_factors: tuple[str, ...]
    split_is_random: bool  # by image, and not by a column


def make_labels(images: LabelledPictures, options: LabelOptions) -> Labelling:
    """Read the factors and the split from the images' table."""
    if not 0 < options.test_fraction < 1:
        raise InputError(f"The test fraction must lie between 0 and 1, not {options.test_fraction}.")
    if not options.test_factors:
        if images.table.class_columns - images.table.optional_columns != {CLASS_COLUMN}:
            raise InputError(
                f"No test factor was named. Give --test-factors one or more columns of "
                f"{images.table.source}: {', '.join(images.table.columns)}."
            )
        options = replace(options, test_factors=[CLASS_COLUMN])  # class folders leave no choice
    images, split_by = settle_split(images, options.split_by, options.test_factors)
    as_text = set(map(images.table.find, options.as_text))
    group_by = split_by
    if split_by is None or names_splits(images.table, split_by):
        group_by = options.group_column and images.table.get(options.group_column)
    table, tested, untested = _factor_columns(images.table, options, {split_by, group_by}, as_text)
    bins = {table.find(column): count for column, count in options.bins.items()}

    values = {}
    for column in natural_order([*tested, *untested]):  # this order decides the partitions
        factor, levels = factor_of(table, column, bins.get(column), options.keep_case, column in as_text)
        if _is_usable(table, column, levels, column in tested):
            values[Factor(_factor_name(column), factor.levels)] = levels
    if overlong := [factor.name for factor in values if factor.name not in table.columns]:
        note(f"Column names of over {MAX_FACTOR_NAME} characters are shortened to {some(overlong)}")

    test_factors = tuple(map(_factor_name, tested))
    groups = None
    if group_by:
        numbers = group_numbers(table, group_by, options.keep_case, group_by in as_text)
        factors = [factor for factor in values if factor.name in test_factors]
        levels = np.stack([values[factor] for factor in factors], axis=1)
        groups = Groups(numbers, factors, levels, kept_apart=not options.shared_groups)
        if groups.kept_apart and groups.unseen_factors:
            name = groups.unseen_factors[0].name
            note(f"Each level of '{name}' lies in one group, so queries share groups with their support.")
            groups = replace(groups, kept_apart=False)

    labels = Labels(
        tuple(values),
        np.stack(list(values.values()), axis=1),
        *split_rows(table, split_by, options.test_fraction, groups),
        names=None if images.names is None else np.array(images.names),
        groups=groups.numbers if groups and groups.kept_apart else None,
    )
    return Labelling(images, labels, test_factors, split_by is None)


def _factor_columns(
    table: LabelTable, options: LabelOptions, splitting: set[str | None], as_text: set[str]
) -> tuple[LabelTable, list[str], set[str]]:
    """The table with its lists expanded, its tested columns, and the other columns that may be factors."""
    named = [*options.test_factors, *(options.factors or ())]
    by_default = []
    if options.factors is None:
        free = [name for name in table.columns if name not in splitting | table.optional_columns]
        by_default = [name for name in free if not name.startswith(UNNAMED) and not names_splits(table, name)]
    stands_for = {}
    given = table
    for column in given.columns:
        asked_for = any(
            given.get(name) == column or column_key(name).startswith(f"{column}.") for name in named
        )
        if column in as_text or column in splitting or not (asked_for or column in by_default):
            stands_for[column] = [column]
        else:
            table, stands_for[column] = expand_list_column(table, column, asked_for, options.keep_case)

    def columns_named(names: Sequence[str]) -> list[str]:
        columns = []
        for name in names:
            column = given.get(name)
            columns += stands_for[column] if column else [table.find(name)]
        return list(dict.fromkeys(columns))

    tested = columns_named(options.test_factors)
    untested = columns_named(by_default if options.factors is None else options.factors)
    unused = sorted(table.optional_columns - {*tested, *splitting, SPLIT_COLUMN})
    if unused and options.factors is None:
        note(f"These columns are factors only if --test-factors or --factors names them: {some(unused)}.")
    return table, tested, set(untested)


def _is_usable(table: LabelTable, column: str, levels: np.ndarray, is_tested: bool) -> bool:
    """Whether a column can be a factor. Says why not, and how many images it leaves unlabelled."""
    class_sizes = np.bincount(levels[levels != NO_LABEL])
    if is_tested and np.count_nonzero(class_sizes) < 2:
        raise InputError(
            f"The test factor '{column}' needs two levels or more in {table.source}. Test another."
        )
    if not is_tested and np.count_nonzero(class_sizes >= MIN_CLASS) < 2:
        note(f"'{column}' is left out, since no two of its values have {MIN_CLASS} images each.")
        return False
    unlabelled = np.flatnonzero(levels == NO_LABEL)
    if len(unlabelled):
        note(
            f"Images with no label for '{column}' are in none of its tasks: {len(unlabelled):,}, such as "
            f"{table.places[unlabelled[0]]}"
        )
    return True


def _factor_name(column: str) -> str:
    """Name a column's factor. An overlong name is cut, and a hash keeps it apart from others."""
    if len(column) <= MAX_FACTOR_NAME:
        return column
    return f"{column[:60]}…{hashlib.sha256(column.encode()).hexdigest()[:8]}"
