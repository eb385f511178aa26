"""Turning a column of labels into a factor and its levels."""

import re
from numbers import Integral

import numpy as np

from ..data.labels import Factor, equal_width_bins
from ..errors import InputError
from ..progress import note
from .numbers import MISSING, numbers_in
from .table import LabelTable

DEFAULT_BINS = 10
MAX_BINS = 1_000
_EXACT_INTEGERS = 2**53


def factor_of(table: LabelTable, column: str, bins: int | None, keep_case: bool) -> tuple[Factor, np.ndarray]:
    """The factor, and each row's level (-1 for none).

    Text and whole numbers are levels as they stand. Other numbers are binned if they have many values.
    """
    if bins is not None and not (isinstance(bins, Integral) and 2 <= bins <= MAX_BINS):
        raise InputError(f"'{column}' can be cut into 2 to {MAX_BINS:,} bins, not {bins!r}.")
    numbers = numbers_in(table, column, required=bins is not None)
    if numbers is None:
        return text_factor(table, column, keep_case)
    known = ~np.isnan(numbers)
    distinct, levels = np.unique(numbers[known], return_inverse=True)
    whole = bool((distinct % 1 == 0).all())
    if bins or (not whole and len(distinct) > DEFAULT_BINS):
        return _binned(column, numbers, bins or DEFAULT_BINS)
    if whole and np.abs(distinct).max() >= _EXACT_INTEGERS:  # long identifiers, which floats would merge
        return text_factor(table, column, keep_case)
    values = np.full(len(numbers), -1, np.int32)
    values[known] = levels
    return Factor(column, tuple(f"{number + 0.0:.15g}" for number in distinct)), values


def _binned(column: str, numbers: np.ndarray, bins: int) -> tuple[Factor, np.ndarray]:
    edges = np.linspace(np.nanmin(numbers), np.nanmax(numbers), bins + 1)
    digits = next((count for count in range(3, 16) if len({f"{edge:.{count}g}" for edge in edges}) > bins), 3)
    marks = [f"{float(f'{edge:.{digits}g}'):.15g}" for edge in edges]
    levels = tuple(f"{marks[level]} to {marks[level + 1]}" for level in range(bins))
    return Factor(column, levels), equal_width_bins(numbers, bins)


def text_factor(table: LabelTable, column: str, keep_case: bool) -> tuple[Factor, np.ndarray]:
    cells = table.columns[column]
    folded = {cell: cell if keep_case else cell.lower() for cell in dict.fromkeys(cells) if cell}
    levels = sorted(set(folded.values()), key=_natural)
    if len(levels) < len(folded):
        note(f"In '{column}', labels that differ only in letter case are one level (--keep-case parts them).")
    spellings: dict[str, str] = {}
    for level in levels:
        if (letters := re.sub(r"[\W_]", "", level)) and spellings.setdefault(letters, level) != level:
            note(f"In '{column}', {spellings[letters]!r} and {level!r} are two levels. Is one a slip?")
        if level.lower() in MISSING - {"none"}:
            note(
                f"In '{column}', {level!r} is a level like any other. If it means no label, empty its cells."
            )
    codes = {level: code for code, level in enumerate(levels)}
    return Factor(column, tuple(levels)), np.array(
        [codes[folded[cell]] if cell else -1 for cell in cells], np.int32
    )


def _natural(text: str) -> tuple[list, str]:
    """Sorts item2 before item10."""
    parts = re.split("([0-9]{1,18})", text)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], text
