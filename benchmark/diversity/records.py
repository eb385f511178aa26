"""Stored Task2Vec measurements. Needs neither torch nor data."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue, ValidationError

from ..data.labels import Split
from ..errors import InputError, NewerFormat, first_problem
from ..files import safe_name, write_atomically
from ..home import home
from ..results.result import Budget, Result, Sha256, StoredModel, Text

MEASUREMENT_FORMAT = 1
FOLDER = "task2vec"
MIN_TASKS, MAX_TASKS = 5, 5000

Distance = Annotated[float, Field(ge=0, le=1)]
Margin = Annotated[float, Field(ge=0)]


class Recipe(StoredModel):
    """Measurements can be compared only if these agree."""

    probe: Literal["resnet18", "resnet34"]
    weights: Text  # "imagenet", "random", or the start of a local file's SHA-256
    preset: Literal["quick", "paper"]
    images: Annotated[int, Field(ge=2)]  # of each class

    @property
    def label(self) -> str:
        return f"{self.probe}, {self.weights} weights, {self.preset} preset, {self.images} images a class"


class Trainer(StoredModel):
    """The method whose training tasks were measured."""

    method: Text
    budget: Budget
    supervised: bool
    code_sha256: Sha256
    options: dict[str, JsonValue]


class Measurement(StoredModel):
    format: int = MEASUREMENT_FORMAT
    metric: Literal["task2vec"] = "task2vec"
    suite: Text
    suite_version: int
    split: Split
    ways: int
    seed: int
    trainer: Trainer | None  # None for the suite's own tasks
    data: Text
    data_fingerprint: Sha256
    partial: bool
    recipe: Recipe
    tasks: Annotated[int, Field(ge=MIN_TASKS, le=MAX_TASKS)]
    score: Distance
    ci95: Margin
    floor: Distance
    floor_ci95: Margin
    floor_overlap: Distance  # the share of images that both draws hold, which lowers the floor

    @property
    def subject(self) -> str:
        """All that was asked for, but the number of tasks."""
        return self.model_dump_json(
            exclude={"tasks", "score", "ci95", "floor", "floor_ci95", "floor_overlap"}
        )

    @property
    def file_name(self) -> str:
        asked = f"{self.subject}{self.tasks}"
        names = f"{self.trainer.method}-{self.suite}" if self.trainer else self.suite
        return f"{safe_name(names)[:100]}-{hashlib.sha256(asked.encode()).hexdigest()[:10]}.json"

    def describes(self, result: Result) -> bool:
        """Whether these are training tasks of the method behind `result`, at any seed."""
        trainer = self.trainer
        if trainer is None or (trainer.supervised and self.suite != result.suite):
            return False
        same_data = (self.data_fingerprint, self.split) == (result.train_fingerprint, result.split)
        same_method = all(value == getattr(result, name) for name, value in trainer)
        return same_data and same_method and self.ways == result.ways

    def save(self, folder: Path | None = None) -> Path:
        path = (folder or own_folder()) / self.file_name
        write_atomically(path, self.file_text())
        return path


def own_folder() -> Path:
    return home() / FOLDER


def load_measurements(folder: Path) -> list[Measurement]:
    return [_load(path) for path in sorted(folder.glob("[!.]*.json"))]


def _load(path: Path) -> Measurement:
    fix = "Restore the file, or delete it and run `fewdiv diversity --metric task2vec` again."
    try:
        fields = json.loads(path.read_bytes())
        newer = fields["format"] > MEASUREMENT_FORMAT
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a Task2Vec measurement. {fix}") from None
    if newer:
        raise NewerFormat(path, fields["format"])
    try:
        return Measurement.model_validate_json(json.dumps(fields))
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}. {fix}") from None
