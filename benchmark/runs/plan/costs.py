"""What work costs: at `paper` by a table of steps, and otherwise by earlier results or else a guess."""

import tomllib
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from pydantic import BaseModel

from ...contract.method import Method
from ...devices.choice import choose_device, describe_device
from ...errors import InputError, unknown
from ...methods.submission import shipped_folder
from ...results.result import Result, load_result
from ..record.result_files import method_folder
from .jobs import Job

CARDS = ("t4", "v100", "rtx3090", "rtx4090", "a100", "h100")
DEFAULT_CARD = "a100"  # stands for a GPU that the table lacks, or that a login node cannot see
# Orders of magnitude, as (a fit, 1,000 episodes), for a method with no earlier result.
GUESSED_SECONDS = {
    "cpu": {"smoke": (5, 1), "quick": (180, 20), "long": (1_500, 40), "paper": (100_000, 120)},
    "cuda": {"smoke": (5, 1), "quick": (60, 5), "long": (300, 5), "paper": (10_000, 20)},
}


class Hardware(NamedTuple):
    """The device that a plan is made for."""

    name: str
    column: str  # of the table: "cpu", or one of `CARDS`

    @property
    def kind(self) -> str:
        return "cpu" if self.column == "cpu" else "cuda"


def planned_hardware(card: str | None, device: str, asks_for_gpus: bool) -> Hardware:
    """Choose the named card, or else the table's column for this machine's device."""
    if card is None and not asks_for_gpus:
        chosen = choose_device(device)
        name = describe_device(chosen)
        if chosen.type == "cpu":
            return Hardware(name, "cpu")
        card = next((each for each in CARDS if each in name.lower().replace(" ", "")), None)
    column = (card or DEFAULT_CARD).lower().replace(" ", "")
    if column not in CARDS:
        raise unknown("card", card or column, CARDS)
    return Hardware(column.upper(), column)


class TrainingCost(BaseModel, frozen=True, extra="forbid"):
    """One row of costs.toml."""

    name: str
    method: str  # the class whose fit runs it; its subclasses do too
    faces: bool | None = None  # whether it is for faces or for other images; None is for both
    steps_option: str = "encoder_steps"
    # Where that option is None, it takes this many steps, or else this many passes over the images.
    steps: int = 0
    epochs: int = 0
    milliseconds: dict[str, float]  # of one step, on each device
    measured_on: list[str] = []  # on all other devices, its time is an estimate
    gib: float  # the GPU memory that a step needs, without the CUDA context
    checkpoint_bytes: int
    # What the fit leaves in the cache.
    stored_bytes: int = 0
    stored_bytes_per_image: int = 0

    def step_count(self, options: Any, images: int) -> int:
        steps = getattr(options, self.steps_option)
        if steps is not None:
            return steps
        return self.steps or self.epochs * max(1, images // options.encoder_batch)


@cache
def cost_table() -> list[TrainingCost]:
    rows = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["training"]
    return [TrainingCost(**row) for row in rows]


def training_costs(method: Method, kind: str) -> list[TrainingCost]:
    """Find the rows of the trainings that `method` runs at `paper`, on images of this kind."""
    classes = {cls.__name__ for cls in type(method).__mro__ if cls.__module__.startswith("fewdiv.")}
    return [row for row in cost_table() if row.method in classes and row.faces in (None, kind == "faces")]


class Times(NamedTuple):
    fit_seconds: float
    episode_seconds: float
    guessed: bool


def earlier_results(job: Job) -> list[Result]:
    """Find the results of the job's method, budget and options, whether shipped or the user's."""
    results = []
    for folder in {method_folder(job.settings, job.method), shipped_folder() / job.method}:
        for path in folder.rglob("*.json"):
            try:
                results.append(load_result(path))
            except InputError:
                continue  # only an estimate depends on it
    return [
        result
        for result in results
        if result.method == job.method
        and result.budget == job.settings.budget
        and set(result.overrides) == set(job.settings.options)
    ]


def earlier_times(job: Job, earlier: list[Result], device_kind: str) -> Times:
    """Take the medians of `earlier` on this kind of device, and on the job's data if there are any."""
    # A CPU's times are an upper bound for a GPU that the method has never run on.
    on_cpu = [result for result in earlier if result.fit_device.startswith("cpu")]
    usable = [result for result in earlier if result.fit_device.startswith(device_kind)] or on_cpu
    alike = [result for result in usable if result.train_data == job.suites[0].train_data] or usable
    if not alike:
        fit_seconds, test_seconds = GUESSED_SECONDS[device_kind][job.settings.budget]
        return Times(fit_seconds, test_seconds / 1000, guessed=True)
    episode_seconds = median(result.test_seconds / result.episodes for result in alike)
    return Times(median(result.fit_seconds for result in alike), episode_seconds, guessed=False)
