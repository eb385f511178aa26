"""The table of what each training of a `paper` preset costs, and the devices that it covers."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from ...contract.method import Method
from ...devices.choice import choose_device, describe_device
from ...errors import unknown

CARDS = ("t4", "v100", "rtx3090", "rtx4090", "a100", "h100")
DEFAULT_CARD = "a100"  # stands for a GPU that the table lacks, or that a login node cannot see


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
