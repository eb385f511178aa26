"""Submissions: folders with a `submission.toml`. Reading them runs none of their code."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from ..errors import InputError, NewerFormat, first_problem

SUBMISSION_FORMAT = 2
MANIFEST = "submission.toml"
NAME_PATTERN = r"^\w[\w.+-]{0,63}$"


class Submission(BaseModel, frozen=True, extra="forbid"):
    format: int
    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    revision: Annotated[int, Field(ge=1, strict=True)] = 1  # raised with each change of behaviour
    title: str
    description: str
    entry: Annotated[str, Field(pattern=r"^[^:]+:\w+$")]  # `file.py:Class` or `package.module:Class`
    authors: list[str] = []
    url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    ablation_of: str | None = None
    folder: Annotated[Path, Field(exclude=True)]


def read_submission(folder: Path) -> Submission:
    path = folder / MANIFEST
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. `fewdiv new NAME` writes one.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}. Correct it.") from None
    version = fields.get("format")
    if isinstance(version, int) and version > SUBMISSION_FORMAT:
        raise NewerFormat(path, version)
    try:
        return Submission.model_validate(fields | {"folder": folder.absolute()})
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}. Correct that field.") from None


def shipped_folder() -> Path:
    return Path(str(files("fewdiv.submissions")))


def submission_folders() -> dict[str, Path]:
    """By name: those in the working folder or its `submissions/`, and the shipped ones, which win."""
    roots = Path.cwd(), Path.cwd() / "submissions", shipped_folder()
    here = [Path.cwd() / MANIFEST] if (Path.cwd() / MANIFEST).is_file() else []
    manifests = here + [path for root in roots for path in sorted(root.glob(f"*/{MANIFEST}"))]
    return {path.parent.name: path.parent for path in manifests}
