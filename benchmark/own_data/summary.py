"""What a user's labels amount to as a suite."""

from dataclasses import dataclass

import numpy as np

from ..data.labels import Labels
from ..data.store import StoreInfo
from ..errors import InputError
from ..progress import note
from ..tasks.partitions import factor_partitions

MIN_CLASS = 10  # 5 shots and 5 queries
_LEVELS_SHOWN = 10


def count_tasks(labels: Labels, rows: np.ndarray, factors: tuple[str, ...], min_size: int = MIN_CLASS) -> int:
    """Two-way tasks. Those of a single factor are the pairs of its levels."""
    if not factors or not len(rows):
        return 0
    partitions = factor_partitions(labels, rows, factors, min_size)
    classes = (partitions.classes(each) for each in range(len(partitions)))
    return sum(count * (count - 1) // 2 for count in classes)


def task_counts(labels: Labels, test_factors: tuple[str, ...]) -> dict[str, int]:
    """Tasks by where they are drawn. Refuses labels that leave nothing to test or to train on."""
    every = tuple(factor.name for factor in labels.factors)
    counts = {
        "test": count_tasks(labels, labels.test, test_factors),
        "test at 10 shots": count_tasks(labels, labels.test, test_factors, MIN_CLASS + 5),
        "val": count_tasks(labels, labels.val, every),
        "training": count_tasks(labels, labels.train, every),
    }
    if not counts["test"]:
        sizes = ", ".join(
            f"{each.name} has {len(each.levels):,}" for each in labels.factors if each.name in test_factors
        )
        raise InputError(
            f"Too few images for any task: it takes two classes of {MIN_CLASS} test images that differ in "
            f"{'two test factors' if len(test_factors) > 1 else 'the test factor'}, and the "
            f"{len(labels.test):,} test images hold none (levels: {sizes}). Add images, raise "
            "--test-fraction, or make fewer levels, for numbers with --bins COLUMN=N."
        )
    if len(labels.train) < 2 * MIN_CLASS:
        raise InputError(
            f"Too few images to train on: {len(labels.train)}, where one task takes {2 * MIN_CLASS}. Add "
            "images, or lower --test-fraction."
        )
    if not counts["val"]:
        note(
            f"The {len(labels.val):,} val images hold no task, so `--split val` needs fewer shots or queries."
        )
    return counts


@dataclass(frozen=True, repr=False)
class AddedSuite:
    """What `add_data` made. Printing it shows the factors, their levels and the numbers of tasks."""

    info: StoreInfo
    tasks: dict[str, int]

    def __repr__(self) -> str:
        lines = [self.info.summary()]
        for factor in self.info.factors:
            role = "tested" if factor.name in self.info.test_factors else "not tested"
            levels = ", ".join(factor.levels[:_LEVELS_SHOWN]) + ", …" * (len(factor.levels) > _LEVELS_SHOWN)
            lines.append(f"  {factor.name} ({role}), {len(factor.levels):,} levels: {levels}")
        counts = ", ".join(f"{count:,} {where}" for where, count in self.tasks.items())
        return "\n".join([*lines, f"Tasks: {counts}"])
