"""Reading stored files that carry a `format` number, so that each kind is refused in the same words."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from .errors import InputError, NewerFormat, first_problem

Model = TypeVar("Model", bound=BaseModel)
# By format: the function that turns a file's fields into those of the next format.
Upgrades = Mapping[int, Callable[[dict[str, Any]], dict[str, Any]]]


def upgraded(fields: dict[str, Any], upgrades: Upgrades) -> dict[str, Any]:
    """Turn a file's fields into those of the newest format."""
    for version, upgrade in sorted(upgrades.items()):
        if fields.get("format") == version:
            fields = upgrade(fields) | {"format": version + 1}
    return fields


def load_versioned(
    path: Path,
    model: type[Model],
    *,
    newest: int,
    kind: str,
    fix: str,
    upgrades: Upgrades | None = None,
    max_bytes: int = 100_000_000,
) -> Model:
    """The JSON file at `path` as a `model`.

    Args:
        newest: the last format that this release knows. A later one raises `NewerFormat`.
        kind: what the file should be, for messages, as in "result file".
        fix: a sentence that says what to do about a damaged file.
        upgrades: this kind's table in `migrations.py`, if it has had several formats.
        max_bytes: a larger file is refused unread.
    """
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    if len(content) > max_bytes:
        raise InputError(f"{path} is too large for a {kind} (limit {max_bytes:,} bytes). {fix}")
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. {fix}") from None
    version = fields.get("format") if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is not a {kind}: field 'format' is missing or wrong. {fix}")
    if version > newest:
        raise NewerFormat(path, version)
    try:
        # As JSON, since strict models take dates and tuples only in that form.
        return model.model_validate_json(json.dumps(upgraded(fields, upgrades or {})))
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}. {fix}") from None
