"""The names that a user's data set may take."""

import re

from ..errors import InputError
from ..tasks import suites

_SAFE_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,63}")  # Windows keeps those


def check_name_is_safe(name: str) -> None:
    """Refuse a name that could not be a folder's on every system."""
    if not _SAFE_NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a data set. Use up to 64 lower-case letters, digits, - and _, starting "
            "with a letter or digit, as in my-faces."
        )


def check_name_is_free(name: str) -> None:
    """Refuse a name that stands for something else. A stored set of the user's may be replaced."""
    if suites.is_reserved(name):
        raise InputError(
            f"'{name}' is one of fewdiv's data sets, suites or groups, or the {suites.SUFFIXES} of a suite. "
            f"Try 'my-{name}'."
        )
