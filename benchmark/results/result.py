"""Result files: one method on one suite, shot count and seed. Needs neither torch nor data."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from ..data.labels import Split
from ..errors import InputError, NewerFormat, first_problem
from ..files import write_atomically
from ..tasks.episodes import EpisodeKey, check_shape
from ..tasks.partitions import count_pair_tasks, pair_tasks
from .packing import unpack

RESULT_FORMAT = 2
MAX_RESULT_BYTES = 4_000_000
MAX_PREDICTIONS = 2_000_000
_ADDED_IN_FORMAT_2 = {"revision", "revision_sha256", "inputs", "fitted_elsewhere", "precision", "reused"}

Budget = Literal["smoke", "quick", "long", "paper"]
BUDGETS: tuple[Budget, ...] = get_args(Budget)

Text = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Seconds = Annotated[float, Field(ge=0)]


class StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def file_text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"


class Diversity(StoredModel):
    """Of a method's training tasks. Noise maximises `score`, so it is read beside the other two."""

    partitions: int
    score: float | None  # 1 - IoU; None with a single partition
    error: float | None  # its standard error
    random_level: float | None  # the score of random partitions with the same class sizes
    learnability: float  # percent


class Result(StoredModel):
    format: int = RESULT_FORMAT
    method: Text
    suite: Text
    suite_version: int
    split: Split
    budget: Budget
    ways: int
    shots: int
    queries: int
    seed: int
    episodes: int
    accuracy: Annotated[float, Field(ge=0, le=100)]
    ci95: Annotated[float, Field(ge=0)] | None  # over episodes; None for a single one

    supervised: bool
    transductive: bool
    external_data: list[Text]
    options: dict[str, JsonValue]
    overrides: dict[str, JsonValue]  # the options that differ from the budget's preset

    data: Text  # where the episodes come from
    data_fingerprint: Sha256
    train_data: Text
    train_fingerprint: Sha256
    partial: bool
    episodes_sha256: Sha256

    revision: Annotated[int, Field(ge=1)] = 1  # as the submission declares it
    # The code that this revision's results were first made with, if this run's was shown to behave like it.
    revision_sha256: Sha256 | None = None
    inputs: dict[Text, Text] = {}  # each file that the method read, with its hash, and each Hub commit
    fitted_elsewhere: bool = False  # so the benchmark saw neither its training data nor its seed
    precision: Text = "float32"

    code_sha256: Sha256
    versions: dict[Text, Text]
    device: Text
    threads: int
    fit_device: Text  # differs from `device` when the fit came from the cache of another machine
    fit_threads: int
    fit_seconds: Seconds
    test_seconds: Seconds
    created: AwareDatetime
    reused: AwareDatetime | None = None  # when `fewdiv eval` last gave this result in place of a new one
    diversity: Diversity | None = None

    factors: Annotated[list[tuple[Text, Annotated[int, Field(ge=1)]]], Field(min_length=1, max_length=1000)]
    tasks: str  # packed task codes; `factors` gives each factor's number of levels, in order
    predictions: str  # packed classes

    path: Annotated[Path | None, Field(exclude=True)] = None

    @model_validator(mode="after")
    def _check_packed_fields(self) -> "Result":
        check_shape(ways=self.ways, shots=self.shots, queries=self.queries, episodes=self.episodes)
        check_shape(seed=self.seed)
        if self.episodes * self.ways * self.queries > MAX_PREDICTIONS:
            raise ValueError(f"field 'episodes': more than {MAX_PREDICTIONS:,} predictions")
        for field, read in (("predictions", self.predicted), ("tasks", self.task_codes)):
            try:
                read()
            except ValueError as error:
                raise ValueError(f"field '{field}': {error}") from None
        return self

    @property
    def version_sha256(self) -> str:
        """Results of one revision may share a row only if this is equal and their `inputs` agree."""
        return self.revision_sha256 or self.code_sha256

    @property
    def episode_key(self) -> EpisodeKey:
        shape = self.ways, self.shots, self.queries
        return EpisodeKey.of(self.suite, self.suite_version, self.train_data, self.split, *shape, self.seed)

    def predicted(self) -> np.ndarray:
        """The class given to each query: [episodes, ways * queries]."""
        count = self.episodes * self.ways * self.queries
        return unpack(self.predictions, count, self.ways).reshape(self.episodes, -1)

    def episode_accuracies(self) -> np.ndarray:
        """Percent for each episode, rescored from the predictions."""
        return episode_accuracies(self.predicted(), self.episode_key)

    def task_codes(self) -> np.ndarray:
        return unpack(self.tasks, self.episodes, task_count(self.factors, self.ways))

    def task_factors(self) -> list[tuple[str, ...]]:
        """The factors that each episode's classes differ in."""
        names = [name for name, _ in self.factors]
        if len(names) == 1:
            return [(names[0],)] * self.episodes
        tasks = list(pair_tasks([size for _, size in self.factors], self.ways))
        return [(names[tasks[code].i], names[tasks[code].j]) for code in self.task_codes()]

    def summary(self) -> dict[str, Any]:
        """What `fewdiv eval --json` prints."""
        fields = "method suite budget split partial ways shots queries seed episodes accuracy ci95"
        summary = {name: getattr(self, name) for name in [*fields.split(), "episodes_sha256"]}
        return summary | {"path": self.path and str(self.path)}

    def file_text(self) -> str:
        later_fields = _ADDED_IN_FORMAT_2 if self.format == 1 else None
        return self.model_dump_json(indent=1, exclude=later_fields) + "\n"

    def save(self, path: Path) -> "Result":
        write_atomically(path, self.file_text())
        return self.model_copy(update={"path": path})


def task_count(factors: list[tuple[str, int]], ways: int) -> int:
    """How many task codes there are."""
    return 1 if len(factors) == 1 else count_pair_tasks([size for _, size in factors], ways)


_query_labels = lru_cache(maxsize=256)(EpisodeKey.query_labels)


def episode_accuracies(predicted: np.ndarray, key: EpisodeKey) -> np.ndarray:
    return 100 * (predicted == _query_labels(key, len(predicted))).mean(axis=1)


def mean_and_ci95(values: np.ndarray) -> tuple[float, float | None]:
    """The mean of independent values and half the width of its 95% Student interval."""
    from scipy.special import stdtrit

    count = len(values)
    if count < 2:
        return float(np.mean(values)), None
    return float(np.mean(values)), float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5)


def load_result(path: Path | str) -> Result:
    """Read and validate a result file."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_RESULT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the result file {path}: {error.strerror}.") from None
    fix = "Restore the file, or delete it and run `fewdiv eval` again."
    if len(raw) > MAX_RESULT_BYTES:
        raise InputError(f"{path} is too large for a result file (limit {MAX_RESULT_BYTES:,} bytes). {fix}")
    try:
        fields = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. {fix}") from None
    version = fields.get("format") if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is not a result file: field 'format' is missing or wrong. {fix}")
    if version > RESULT_FORMAT:
        raise NewerFormat(path, version)
    try:
        return Result.model_validate_json(json.dumps(fields)).model_copy(update={"path": path})
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}. {fix}") from None
