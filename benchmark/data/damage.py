"""The error for a store whose files are not as they were written."""

from pathlib import Path

from ..errors import InputError


class DamagedStore(InputError):
    """A stored data set has to be removed and got again."""


def damaged_store(path: Path, problem: str, *, name: str | None = None) -> DamagedStore:
    """The error for the file `path` of the store `name`. By default `path` is `NAME/pixels-…/FILE`."""
    name = name or path.parent.parent.name
    return DamagedStore(
        f"The store of '{name}' is damaged: {path} {problem}. "
        f"Run `fewdiv data remove {name}`, and then get, import or add it again."
    )
