"""The error for a store whose files are not as they were written."""

from pathlib import Path

from ..errors import InputError


class DamagedStore(InputError):
    """A stored data set has to be removed and got again."""


def repair(name: str) -> str:
    return f"Run `fewdiv data remove {name}`, and then get, import or add it again."


def damaged_store(path: Path, problem: str) -> DamagedStore:
    """The error for a store's file, `NAME/pixels-…/FILE`."""
    name = path.parent.parent.name
    return DamagedStore(f"The store of '{name}' is damaged: {path} {problem}. {repair(name)}")
