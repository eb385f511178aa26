"""Predictions that were made elsewhere, from an array, a list or a file."""

import json
import os
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.entries import numbered_lines
from ..errors import InputError

MAX_FILE_BYTES = 100_000_000
_BARE = ", with no header row and no index column"


def given_classes(predictions: Any, shape: tuple[int, int], ways: int) -> np.ndarray:
    """Integers [episodes, queries], each a class from 0 to `ways` - 1."""
    where = "The predictions"
    if isinstance(predictions, str | os.PathLike):
        where = f"The predictions in {predictions}"
        predictions = _read(Path(predictions).expanduser(), shape)
    wanted = f"Give the class of each query, as [episodes, queries], here {list(shape)}"
    try:
        values = np.asarray(_on_host(predictions))
    except ValueError:
        raise InputError(f"{where} have rows of unequal length. {wanted}{_BARE}.") from None
    if values.shape != shape:
        raise InputError(
            f"{where} have the shape {list(values.shape)}. {wanted}{_hint(values.shape, shape)}."
        )
    if values.dtype.kind == "U":  # one word among them has turned all into text
        values = np.array(_on_host(predictions), object)
    is_class = np.isin(values, np.arange(ways))
    if not is_class.all():
        episode, query = np.argwhere(~is_class)[0]
        value = values[episode, query]
        found = f"the text '{value}'" if isinstance(value, str) else f"'{value}'"
        raise InputError(
            f"{where} have {found} in row {episode + 1}, column {query + 1}, but a class is a whole number "
            f"from 0 to {ways - 1}, as in the support's labels."
        )
    return values.astype(np.int64)


def _hint(found: tuple[int, ...], wanted: tuple[int, int]) -> str:
    if found[:2] == wanted:
        return ": for scores, take argmax(-1)"
    if len(found) == 2 and all(0 <= have - want <= 1 for have, want in zip(found, wanted, strict=True)):
        return _BARE
    if found[1:] == wanted[1:]:
        return f". To score only the first {found[0]:,}, unranked, pass episodes={found[0]}"
    return ""


def _on_host(predictions: Any) -> Any:
    if isinstance(predictions, torch.Tensor):
        return predictions.detach().cpu().double().numpy()
    if isinstance(predictions, list | tuple):
        return [_on_host(each) for each in predictions]
    return predictions


def _read(path: Path, shape: tuple[int, int]) -> Any:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES:,} bytes")
        match path.suffix.lower():
            case ".npy":
                return np.load(path, allow_pickle=False)
            case ".pt":
                return torch.load(path, map_location="cpu", weights_only=True)
            case ".json":
                return json.loads(path.read_bytes())
            case ".csv" | ".tsv" | ".txt":
                return _read_table(path, *shape)
        raise ValueError("its name has another ending")
    except (EOFError, OSError, RuntimeError, ValueError, pickle.UnpicklingError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot read the predictions in {path}: {reason}. Save them as .npy, .pt, .json, or as .csv "
            "with a row an episode."
        ) from None


def _read_table(path: Path, episodes: int, queries: int) -> list[list[float | str]]:
    """The rows of a text file, less a header and an index such as pandas writes."""
    # Classes are whole numbers, so every comma, semicolon, space and quote mark is a separator.
    lines = (re.findall(r"""[^\s,;"']+""", line) for _, line in numbered_lines(path.read_bytes()))
    rows = [list(map(_number_or_text, cells)) for cells in lines if cells]
    # The count matters, since with two queries 0,1 may be classes.
    if rows and len(rows) != episodes:
        is_numbered = len(rows[0]) >= queries and _is_numbering(rows[0][-queries:])
        if is_numbered or all(isinstance(cell, str) for cell in rows[0]):
            rows = rows[1:]
    for number, row in enumerate(rows, start=1):
        if len(row) != len(rows[0]):
            raise ValueError(f"row 1 has {len(rows[0])} filled cells, and row {number} has {len(row)}")
    if all(len(row) == queries + 1 for row in rows) and _is_numbering([row[0] for row in rows]):
        rows = [row[1:] for row in rows]
    return rows


def _number_or_text(cell: str) -> float | str:
    try:
        number = float(cell)
    except ValueError:
        return cell
    return int(number) if number.is_integer() else number


def _is_numbering(cells: list[float | str]) -> bool:
    """Whether the cells count up from 0, or from 1 as in R."""
    return any(cells == list(range(first, first + len(cells))) for first in (0, 1))
