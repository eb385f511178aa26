"""Reading a column of text as numbers, with decimal points or decimal commas."""

import re
from decimal import Decimal

import numpy as np

from ..errors import InputError
from ..progress import note
from .table import LabelTable

# What tools write for a missing value. Among numbers they can mean nothing else.
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "none", "-", "?"}
_FEW_VALUES = 10
EXACT_INTEGERS = 2**53  # a float holds every whole number below this
_WHOLE_NUMBER = re.compile(r"0*([0-9]+?)(?:[.,]0+)?")
_WITH_EXPONENT = re.compile(r"[0-9](\.[0-9]+)?e\+[0-9]{1,2}", re.IGNORECASE)


def _notation(decimal_sign: str, thousands_sign: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands_sign} '’]\d{{3}})+"
    with_whole_part = rf"(?:{grouped}|\d+)(?:[{decimal_sign}]\d*)?"
    fraction = rf"[{decimal_sign}]\d+"
    return re.compile(rf"[+-]?(?:{with_whole_part}|{fraction})(?:e[+-]?\d+)?%?")


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}


def plain_id(text: str) -> str:
    """One spelling for an id that spreadsheets and data frames write as 070, 70, 70.0 or 7e+01."""
    if _WITH_EXPONENT.fullmatch(text) and Decimal(text) < EXACT_INTEGERS:
        text = f"{Decimal(text):f}"
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def parse_number(cell: str, decimal_sign: str) -> float | None:
    """The number in a lower-case cell, or None if it holds none in this notation."""
    if not _NOTATIONS[decimal_sign].fullmatch(cell):
        return None
    bare = re.sub(rf"[^\de+{decimal_sign}-]", "", cell)
    return float(bare.replace(decimal_sign, "."))


def numbers_in(table: LabelTable, column: str, required: bool) -> np.ndarray | None:
    """The column as floats, with NaN where it is empty. None if it is text, unless numbers are `required`."""
    cells = [cell.lower().replace("−", "-") for cell in table.columns[column]]
    distinct = [cell for cell in dict.fromkeys(cells) if cell not in MISSING]
    if not distinct:
        return None
    readings = {sign: {cell: parse_number(cell, sign) for cell in distinct} for sign in _NOTATIONS}
    words = {sign: [cell for cell in distinct if readings[sign][cell] is None] for sign in _NOTATIONS}
    decimal_sign = min(words, key=lambda sign: len(words[sign]))

    if words[decimal_sign]:
        word_count = len(words[decimal_sign])
        row = cells.index(words[decimal_sign][0])
        word = table.columns[column][row]
        # A stray word among many numbers is a slip, and would turn each of them into a level of its own.
        if required or len(distinct) > _FEW_VALUES * word_count:
            raise InputError(
                f"'{column}' holds numbers, but {table.places[row]} has {word!r}. Correct it or empty the "
                "cell, and keep to one decimal sign. If the numbers are names, give the column to "
                "--as-text. If it is no factor, name those that are with --factors."
            )
        if len(distinct) > 2 * word_count:
            note(f"The numbers in '{column}' are read as text, since {table.places[row]} has {word!r}.")
        return None
    if "none" in cells and not required and len(distinct) <= _FEW_VALUES:  # none, 1 and 2 are levels
        return None
    both_notations_fit = not any(words.values())
    if both_notations_fit and readings["."] != readings[","]:
        decimal_sign = _settle_decimal_sign(table, column, cells, distinct)

    numbers = np.array([readings[decimal_sign].get(cell, np.nan) for cell in cells])
    if np.isinf(numbers).any():
        row = int(np.isinf(numbers).argmax())
        raise InputError(f"'{column}' is too large at {table.places[row]}. Correct it.")
    return numbers


def _settle_decimal_sign(table: LabelTable, column: str, cells: list[str], distinct: list[str]) -> str:
    """The decimal sign of a column in which each sign is followed by three digits, as in 1,234."""
    marked = [cell for cell in distinct if "." in cell or "," in cell]
    signs = set("".join(marked)) & {".", ","}
    usual_sign = "," if table.decimal_commas else "."
    if signs == {usual_sign} or (signs == {"."} and marked == distinct):
        return signs.pop()
    row = cells.index(marked[0])
    raise InputError(
        f"{table.columns[column][row]!r} in '{column}', {table.places[row]}, may have a decimal sign or a "
        "thousands separator. Save the column without separators, or with four decimals."
    )
