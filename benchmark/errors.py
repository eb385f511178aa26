"""The errors that users see. Each message names the cause and the fix."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """Something the user gave is wrong. The command line exits with 2."""


class MissingData(InputError):
    """A data set has not been imported."""


class NotApplicable(InputError):
    """Raised by a method's `fit` when it has no meaning on this data."""


class NewerFormat(InputError):
    """A stored file is of a later release. It is refused, and never taken for a damaged one."""

    def __init__(self, path: object, version: object) -> None:
        super().__init__(f"{path}: field 'format' is {version}, from a newer fewdiv. Upgrade fewdiv.")


class RunError(RuntimeError):
    """A run failed. The command line exits with 1."""

    def __init__(self, message: str, trace: str = "") -> None:
        super().__init__(message)
        # Set only when the fault is in a method's code, whose author needs it.
        self.trace = trace


class Diverged(RunError):
    """Training has left NaN or infinity in the weights."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = sorted(known)
    folded = {candidate.lower(): candidate for candidate in names}
    nearest = difflib.get_close_matches(name.lower(), folded, n=1, cutoff=0.5)
    hint = f" Did you mean '{folded[nearest[0]]}'?" if nearest else ""
    return InputError(f"Unknown {what} '{name}'.{hint} Choose from: {', '.join(names) or 'none'}.")


def first_problem(error: "ValidationError") -> str:
    """A pydantic error as one phrase that names the field."""
    problem = error.errors()[0]
    field = ".".join(str(part) for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    return f"field '{field}': {message}" if field else message
