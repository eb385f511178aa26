"""Task2Vec diversity of tasks drawn from partitions of images."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..counter import distinct, draws, permutation
from ..devices.transfer import to_device
from ..errors import InputError, unknown
from ..files import file_digests
from ..tasks.partitions import Partitions
from .coefficient import coefficient
from .fisher import embed_task
from .measure import Images
from .probe import DEPTHS, load_probe, normalised, weights_file
from .records import MAX_TASKS, MIN_TASKS, Recipe

if TYPE_CHECKING:
    from ..contract.run import Run


@dataclass(frozen=True)
class Preset:
    tasks: int
    image_size: int
    batches: int | None  # None for the exact Fisher diagonal


PRESETS = {"quick": Preset(30, 64, None), "paper": Preset(500, 84, 156)}
IMAGES = 20  # of each class: the published 5 shots and 15 queries
TASKS_PER_REDRAW = 3


class Task2Vec:
    """How to measure. Making one checks the arguments and gets the weights, before any training."""

    def __init__(
        self,
        probe: str = "resnet18",
        weights: str = "imagenet",
        preset: str = "quick",
        tasks: int | None = None,
        images: int = IMAGES,
    ) -> None:
        for what, name, known in (("probe", probe, DEPTHS), ("preset", preset, PRESETS)):
            if name not in known:
                raise unknown(what, name, known)
        self.preset = PRESETS[preset]
        self.tasks = self.preset.tasks if tasks is None else tasks
        if not MIN_TASKS <= self.tasks <= MAX_TASKS:
            raise InputError(f"Task2Vec takes from {MIN_TASKS} to {MAX_TASKS:,} tasks, not {tasks}.")
        if images < 2:
            raise InputError(f"Task2Vec needs at least 2 images a class, not {images}. Raise --images.")
        self.file = weights_file(probe, weights)
        load_probe(probe, self.file)
        source = weights if weights in ("imagenet", "random") else file_digests([self.file])[0][:12]
        recipe = {"probe": probe, "weights": source, "preset": preset, "images": images}
        self.recipe = Recipe.model_validate(recipe)

    def measure(self, run: "Run", data: Images, partitions: Partitions) -> dict[str, Any]:
        """The figures of a `Measurement`."""
        if not partitions:
            raise InputError(
                f"Task2Vec needs tasks with {run.ways} classes of {self.recipe.images} images, and there are "
                "none. Lower --images or --ways."
            )
        redraws = max(2, self.tasks // TASKS_PER_REDRAW)
        rows = [
            draw_task(partitions, run.ways, self.recipe.images, run.seed, task, draw)
            for draw, count in enumerate((self.tasks, redraws))
            for task in range(count)
        ]
        found = run.stage(
            embed_tasks, data, np.stack(rows), self.recipe.probe, self.file, self.preset
        ).numpy()
        shared = np.mean(
            [np.isin(again, first) for first, again in zip(rows, rows[self.tasks :], strict=False)]
        )
        figures = {"recipe": self.recipe, "tasks": self.tasks, "floor_overlap": float(shared)}
        return figures | coefficient(*np.split(found, [self.tasks]))


def draw_task(partitions: Partitions, ways: int, images: int, seed: int, task: int, draw: int) -> np.ndarray:
    """Images, [ways, images]. `task` decides the classes, and `draw` their order and their images."""
    first, *numbers = draws(1 + ways, "task2vec", seed, task).tolist()
    partition, rows = first % len(partitions), []
    for label in distinct(partitions.classes(partition), numbers):
        members = partitions.members(partition, label)
        chosen = draws(images, "task2vec", seed, task, draw, label).tolist()
        rows.append(members[distinct(len(members), chosen)])
    return np.stack(rows)[permutation(ways, "task2vec", seed, task, draw)]


def embed_tasks(
    run: "Run", data: Images, rows: np.ndarray, name: str, file: Path | None, preset: Preset
) -> Tensor:
    """A stage: the embeddings [tasks, filters] of the images `rows` [tasks, ways, images]."""
    probe = load_probe(name, file).to(run.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    labels = to_device(np.arange(rows.shape[1]).repeat(rows.shape[2]), run.device)
    found: list[Tensor] = []
    for task in run.loop("Task2Vec", len(rows), found=found):
        inputs = normalised(data.images(rows[task].ravel(), preset.image_size))
        found.append(embed_task(probe, inputs, labels, preset.batches))
    return torch.stack(found)
