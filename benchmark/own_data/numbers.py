"""Reading a column of text as numbers, with decimal points or decimal commas."""

import re

import numpy as np

from ..errors import InputError
from .table import LabelTable

# What tools write for a missing value. Among numbers they can mean nothing else.
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "none", "-", "?"}
_NUMBER = (
    r"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d+)(?:[{point}]\d*)?|[{point}]\d+)(?:e[+-]?\d+)?%?"
)
_NOTATIONS = {point: re.compile(_NUMBER.format(point=point, group=group)) for point, group in (".,", ",.")}


def _number(cell: str, point: str) -> float | None:
    if not _NOTATIONS[point].fullmatch(cell):
        return None
    return float(re.sub(rf"[^\de+{point}-]", "", cell).replace(point, "."))


def numbers_in(table: LabelTable, column: str, required: bool) -> np.ndarray | None:
    """The column as floats, with NaN where it is empty, or None if it is text."""
    cells = [cell.lower().replace("−", "-") for cell in table.columns[column]]
    distinct = [cell for cell in dict.fromkeys(cells) if cell not in MISSING]
    readings = {point: {cell: _number(cell, point) for cell in distinct} for point in _NOTATIONS}
    unread = {
        point: [cell for cell, value in read.items() if value is None] for point, read in readings.items()
    }
    point = min(unread, key=lambda point: len(unread[point]))
    if unread[point]:
        # A stray word among many numbers is a slip, and would turn each of them into a level of its own.
        if required or len(distinct) > 10 * len(unread[point]):
            row = cells.index(unread[point][0])
            raise InputError(
                f"'{column}' holds numbers, but {table.place(row)} has {table.columns[column][row]!r}. "
                "Correct it or empty the cell, and keep to one decimal sign. If the column is no factor, "
                "name those that are with --factors."
            )
        return None
    if not distinct or ("none" in cells and not required and len(distinct) <= 10):  # none, 1, 2 are levels
        return None
    if not any(unread.values()) and readings["."] != readings[","]:
        point = _settle(table, column, cells, [cell for cell in distinct if "." in cell or "," in cell])
    numbers = np.array([readings[point].get(cell, np.nan) for cell in cells])
    if np.isinf(numbers).any():
        raise InputError(
            f"'{column}' is too large at {table.place(int(np.isinf(numbers).argmax()))}. Correct it."
        )
    return numbers


def _settle(table: LabelTable, column: str, cells: list[str], marked: list[str]) -> str:
    """The decimal sign of a column in which each sign is followed by three digits, as in 1,234."""
    signs, usual = {sign for sign in ".," if any(sign in cell for cell in marked)}, ".,"[table.semicolons]
    if signs == {usual} or (signs == {"."} and set(cells) - MISSING == set(marked)):
        return signs.pop()
    row = cells.index(marked[0])
    raise InputError(
        f"{table.columns[column][row]!r} in '{column}', {table.place(row)}, may have a decimal sign or a "
        "thousands separator. Save the column without separators, or with four decimals."
    )
