"""Columns of lists, such as tags. Each item becomes a yes/no column of its own."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from ..errors import InputError
from ..progress import note
from .factors import natural_order, parse_number, some, text_levels
from .summary import MIN_CLASS
from .table import LabelTable, clean

MAX_ITEMS = 500
_MAX_UNASKED_ITEMS = 50
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
# As JSON, Python and NumPy print lists of text. Bare numbers in brackets are left alone: [0, 10] is a range.
_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED.pattern})[\s,]*)*\]")
_ON, _OFF = {"1", "1.0", "true"}, {"0", "0.0", "-1", "-1.0", "false"}

Items = Collection[str] | None  # None where the cell is empty


def expand_list_column(
    table: LabelTable, column: str, asked_for: bool, keep_case: bool
) -> tuple[LabelTable, list[str]]:
    """The table with `tags` replaced by `tags.sea`, `tags.sky` and so on, and the columns that stand for it.

    A column that holds no lists stands for itself. Lists that look like measurements or free text are left
    out, unless the user has `asked_for` them.
    """
    lists = _read_lists(table.columns[column])
    if lists is None:
        return table, [column]
    items = {item for each in lists for item in each or ()}
    if not asked_for and all(parse_number(item.lower(), ".") is not None for item in items):
        note(f"'{column}' holds lists of numbers, and is left out. Name it in --factors if they are labels.")
        return table.without(column), []

    lists = _item_sets(column, lists, keep_case)
    counts = Counter(item for each in lists for item in each or ())
    labelled = sum(each is not None for each in lists)
    common = natural_order(item for item in counts if MIN_CLASS <= counts[item] <= labelled - MIN_CLASS)
    if not 0 < len(common) <= (MAX_ITEMS if asked_for else _MAX_UNASKED_ITEMS):
        problem = f"'{column}' holds lists, with {len(common):,} items that {MIN_CLASS} images have and lack"
        if asked_for:
            raise InputError(f"{problem}. It needs 1 to {MAX_ITEMS} of them to make yes/no factors.")
        note(f"{problem}, and is left out.")
        return table.without(column), []

    answers = {
        f"{column}.{item}": ["" if each is None else "yes" if item in each else "no" for each in lists]
        for item in common
    }
    if taken := answers.keys() & table.columns.keys():
        raise InputError(f"The lists in '{column}' make a second column {min(taken)!r}. Rename the first.")
    note(f"'{column}' holds lists, which become yes/no factors: {some(answers)}.")
    if rare := natural_order(counts.keys() - set(common)):
        note(f"Items that fewer than {MIN_CLASS} images have, or lack, are left out: {some(rare)}.")
    return replace(table, columns=table.without(column).columns | answers), list(answers)


def _read_lists(cells: list[str]) -> list[Items] | None:
    """Each cell's items, or None unless all that is in the column is lists."""
    items_of: dict[str, Items] = {"": None}
    for cell in set(cells) - {""}:
        if not _LIST.fullmatch(cell):
            return None
        try:
            items_of[cell] = [_unquote(quoted) for quoted in _QUOTED.findall(cell)]
        except (ValueError, SyntaxError):
            return None
    return [items_of[cell] for cell in cells] if len(items_of) > 1 else None


def _unquote(quoted: str) -> str:
    return clean(json.loads(quoted) if quoted.startswith('"') else ast.literal_eval(quoted))


def _item_sets(column: str, lists: list[Items], keep_case: bool) -> list[Items]:
    """The items that each image has. In rows of flags, such as [0, 1, 1], they are the 1s' positions."""
    filled = [each for each in lists if each is not None]
    items = [item for each in filled for item in each]
    lengths = set(map(len, filled))
    if len(lengths) == 1 and min(lengths) > 1 and set(map(str.lower, items)) <= _ON | _OFF:
        return [each and {str(at) for at, flag in enumerate(each) if flag.lower() in _ON} for each in lists]
    level_of = text_levels(column, items, keep_case)
    return [None if each is None else {level_of[item] for item in each if item} for each in lists]
