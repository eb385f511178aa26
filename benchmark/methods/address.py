"""How a method, a head or an encoder is named: by a name or a path, or as a model. Needs no torch."""

from typing import Literal, NamedTuple

Kind = Literal["name", "file", "module", "backbone", "chat"]
_PREFIXES: dict[str, Kind] = {"hf": "backbone", "timm": "backbone", "chat": "chat"}


class Address(NamedTuple):
    """The parts of a text such as `--method` or a submission's `entry` takes.

    | text                             | kind     | place            | name  |
    |----------------------------------|----------|------------------|-------|
    | `dress`, `submissions/mine`      | name     | the text         |       |
    | `method.py:Class`, `method.py`   | file     | `method.py`      | Class |
    | `package.module:Class`           | module   | `package.module` | Class |
    | `hf:ID`, `hf:FOLDER`, `timm:ID`  | backbone | the ID or folder |       |
    | `chat:MODEL`                     | chat     | the model        |       |
    """

    kind: Kind
    place: str
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> "Address":
        prefix, colon, model = text.partition(":")
        if colon and prefix in _PREFIXES:
            return cls(_PREFIXES[prefix], model)
        place, _, name = text.rpartition(":")
        if place.endswith(".py"):
            return cls("file", place, name)
        if text.endswith(".py"):
            return cls("file", text)
        if place and name.isidentifier():
            return cls("module", place, name)
        return cls("name", text)
