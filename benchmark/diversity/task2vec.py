"""Task2Vec diversity of tasks drawn from partitions of images.

The embedding is that of Achille et al. (2019), and its use as a measure of diversity that of Miranda et al.
(arXiv 2208.01545).
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..contract.run import Run
from ..counter import distinct, draws, permutation
from ..devices import to_device
from ..errors import InputError, unknown
from ..files import file_sha256
from ..results.statistics import mean_and_ci95
from ..tasks.partitions import Partitions
from .fisher import DEPTHS, embed_task, load_probe, normalised, weights_file
from .iou import ImageSource
from .records import MAX_TASKS, MIN_TASKS, Recipe

# The published 1e-8 is beside squared gradients of means over 64 examples; ours are for one example.
_EPSILON = 64e-8
RESAMPLES = 2000
_NORMAL_QUANTILE_95 = 1.96


def task2vec_distance(a: Any, b: Any) -> np.ndarray:
    """The cosine distance of a / (a + b) and b / (a + b), along the last axis."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    total = a + b + _EPSILON
    share_a, share_b = a / total, b / total
    lengths = np.linalg.norm(share_a, axis=-1) * np.linalg.norm(share_b, axis=-1)
    cosine = (share_a * share_b).sum(-1) / np.maximum(lengths, np.finfo(float).tiny)
    return np.clip(1 - cosine, 0, 1)


def mean_distance(distances: np.ndarray, seed: int = 0) -> tuple[float, float]:
    """The mean of a symmetric matrix off its diagonal, and half the width of its 95% bootstrap interval.

    Pairs share their tasks, so it is tasks that are resampled. Two copies of one task make no pair.
    """
    tasks = len(distances)
    is_pair = 1 - np.eye(tasks)
    pair_distances = distances * is_pair
    mean = pair_distances.sum() / is_pair.sum()

    # How often each resample draws each task: [resamples, tasks].
    copies = np.random.default_rng(seed).multinomial(tasks, np.full(tasks, 1 / tasks), RESAMPLES)
    distance_sums = ((copies @ pair_distances) * copies).sum(1)
    pair_counts = ((copies @ is_pair) * copies).sum(1)
    has_pairs = pair_counts > 0
    resampled_means = distance_sums[has_pairs] / pair_counts[has_pairs]
    return float(mean), _NORMAL_QUANTILE_95 * float(resampled_means.std(ddof=1))


def coefficient(embeddings: np.ndarray, redrawn: np.ndarray) -> dict[str, Any]:
    """The diversity of `embeddings` [tasks, filters] and its noise floor, each with its 95% interval.

    `redrawn` embeds the first tasks again, from other images of the same classes.
    """
    tasks = len(embeddings)
    below_diagonal = np.zeros((tasks, tasks))
    for task in range(1, tasks):
        below_diagonal[task, :task] = task2vec_distance(embeddings[task], embeddings[:task])
    score, ci95 = mean_distance(below_diagonal + below_diagonal.T)

    between_draws = task2vec_distance(embeddings[: len(redrawn)], redrawn)
    floor, floor_ci95 = mean_and_ci95(between_draws)
    return {"score": score, "ci95": ci95, "floor": floor, "floor_ci95": floor_ci95}


@dataclass(frozen=True)
class Task2VecPreset:
    tasks: int
    image_size: int
    batches: int | None  # that sample the Fisher diagonal; None computes it exactly


PRESETS = {
    "quick": Task2VecPreset(tasks=30, image_size=64, batches=None),
    "paper": Task2VecPreset(tasks=500, image_size=84, batches=156),
}
IMAGES = 20  # of each class: the published 5 shots and 15 queries
TASKS_PER_REDRAW = 3  # one task in so many is drawn twice, for the noise floor


class Task2Vec:
    """Measures the diversity of tasks. Making one checks the arguments and gets the weights.

    Args:
        probe: "resnet18" or "resnet34".
        weights: "imagenet", "random", or a local safetensors file.
        preset: "quick", or the published settings, "paper".
        tasks: How many tasks to embed; by default the preset's.
        images: How many images a task has of each class.
    """

    def __init__(
        self,
        probe: str = "resnet18",
        weights: str = "imagenet",
        preset: str = "quick",
        tasks: int | None = None,
        images: int = IMAGES,
    ) -> None:
        if probe not in DEPTHS:
            raise unknown("probe", probe, DEPTHS)
        if preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        self.preset = PRESETS[preset]
        self.tasks = self.preset.tasks if tasks is None else tasks
        if not MIN_TASKS <= self.tasks <= MAX_TASKS:
            raise InputError(f"Task2Vec takes from {MIN_TASKS} to {MAX_TASKS:,} tasks, not {tasks}.")
        if images < 2:
            raise InputError(f"Task2Vec needs at least 2 images a class, not {images}. Raise --images.")

        self.file = weights_file(probe, weights)
        load_probe(probe, self.file)  # refuses a file that holds another network
        if self.file and weights != "imagenet":
            weights = file_sha256(self.file)[:12]
        recipe = {"probe": probe, "weights": weights, "preset": preset, "images": images}
        self.recipe = Recipe.model_validate(recipe)

    def measure(self, run: Run, data: ImageSource, partitions: Partitions) -> dict[str, Any]:
        """The figures of a `Measurement`."""
        images = self.recipe.images
        if not partitions:
            raise InputError(
                f"Task2Vec needs tasks with {run.ways} classes of {images} images, and there are none. "
                "Lower --images or --ways."
            )
        redraws = max(2, self.tasks // TASKS_PER_REDRAW)
        first = [draw_task(partitions, run.ways, images, run.seed, task, 0) for task in range(self.tasks)]
        second = [draw_task(partitions, run.ways, images, run.seed, task, 1) for task in range(redraws)]
        rows = np.stack(first + second)

        embeddings = run.stage(embed_tasks, data, rows, self.recipe.probe, self.file, self.preset).numpy()
        in_both_draws = [np.isin(second[task], first[task]) for task in range(redraws)]
        return {
            "recipe": self.recipe,
            "tasks": self.tasks,
            "floor_overlap": float(np.mean(in_both_draws)),
            **coefficient(embeddings[: self.tasks], redrawn=embeddings[self.tasks :]),
        }


def draw_task(partitions: Partitions, ways: int, images: int, seed: int, task: int, draw: int) -> np.ndarray:
    """Draw a task's images, [ways, images]. `task` decides the classes, and `draw` order and images."""
    partition_number, *class_numbers = draws(1 + ways, "task2vec", seed, task).tolist()
    partition = partitions.choose(partition_number)
    rows = []
    for label in distinct(partitions.classes(partition), class_numbers):
        image_numbers = draws(images, "task2vec", seed, task, draw, label).tolist()
        rows.append(partitions.sample(partition, label, image_numbers))
    class_order = permutation(ways, "task2vec", seed, task, draw)
    return np.stack(rows)[class_order]


def embed_tasks(
    run: Run, data: ImageSource, rows: np.ndarray, probe_name: str, file: Path | None, preset: Task2VecPreset
) -> Tensor:
    """A stage: the embeddings [tasks, filters] of the images `rows` [tasks, ways, images]."""
    tasks, ways, images = rows.shape
    probe = load_probe(probe_name, file)
    probe.to(run.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    labels = to_device(np.arange(ways).repeat(images), run.device)
    embeddings: list[Tensor] = []
    for task in run.loop("Task2Vec", tasks, embeddings=embeddings):
        inputs = normalised(data.images(rows[task].ravel(), preset.image_size))
        embeddings.append(embed_task(probe, inputs, labels, preset.batches))
    return torch.stack(embeddings)
