"""A method's options: a typed dataclass, a preset for each budget, and the user's overrides."""

import ast
import dataclasses
import json
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from ..errors import InputError, first_problem, unknown

MAX_IMAGE_SIZE = 1024
# The metadata of an option that cannot change a prediction. No cache key, result or row has such an option.
NEUTRAL = {"neutral": True}

Count = Annotated[int, Field(ge=1)]
Steps = Annotated[int, Field(ge=0)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(kw_only=True)
class Options:
    """Subclass this as a dataclass, with a default for every field and a comment that says what it does.

    Example:
        >>> class Mine(fewdiv.Method):
        ...     class Options(fewdiv.Options):
        ...         steps: int = 1000  # of training
    """

    # The side of the images that `predict` is given; None keeps the stored size.
    image_size: Annotated[int, Field(ge=1, le=MAX_IMAGE_SIZE)] | None = None


def option_names(options: type) -> list[str]:
    return [field.name for field in dataclasses.fields(options)]


def build_options(options: type, values: Mapping[str, Any], method: str) -> Any:
    """An instance of `options`. Values may be text, as on the command line."""
    names, hints = option_names(options), typing.get_type_hints(options, include_extras=True)
    parsed = {}
    for name, value in values.items():
        if name not in names:
            raise unknown(f"option of {method}", name, names)
        try:
            parsed[name] = _parse(TypeAdapter(hints[name]), value)
        except ValidationError as error:
            problem = error.errors()[0]["msg"] if error.error_count() > 1 else first_problem(error)
            raise InputError(f"Bad value {value!r} for the option '{name}' of {method}. {problem}.") from None
    return options(**parsed)


def _parse(adapter: TypeAdapter, value: Any) -> Any:
    """Read text as what it spells, or else as a list of what its commas separate, or else as it is."""
    if isinstance(value, str):
        items = [item.strip() for item in value.strip("[]").split(",")]
        for reading in (_spelled(value), list(map(_spelled, items)), items):
            with suppress(ValidationError):
                return adapter.validate_python(reading)
    return adapter.validate_python(value)


def _spelled(text: str) -> Any:
    """None, a truth value, a number, or a list or a dict as JSON or Python writes it; or else the text."""
    words = {"none": None, "null": None, "true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    for read in (int, float, json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return text


def plain_options(options: Any, with_neutral: bool = False) -> dict[str, Any]:
    """The options as JSON values, for result files."""
    values = dataclasses.asdict(options)
    for field in dataclasses.fields(options):
        if field.metadata == NEUTRAL and not with_neutral:
            del values[field.name]
    try:
        return to_jsonable_python(values, inf_nan_mode="strings")
    except PydanticSerializationError as error:
        raise InputError(f"Options must be plain values (numbers, text, lists): {error}") from None
