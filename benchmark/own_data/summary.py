"""What a user's labels amount to as a suite."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..data.labels import Factor, Labels
from ..data.store import StoreInfo
from ..errors import InputError
from ..progress import note
from ..tasks.episodes import count_tasks

MIN_CLASS = 10  # 5 shots and 5 queries
_FEW_TASKS = 10
_LEVELS_SHOWN = 10


def task_counts(labels: Labels, test_factors: Sequence[str], val_factors: Sequence[str]) -> tuple[dict, int]:
    """Count the two-way tasks by where they are drawn, and the test tasks of the `-single` kind.

    Refuses labels that leave nothing to test or to train on.
    """
    all_factors = tuple(factor.name for factor in labels.factors)
    val_factors = val_factors or all_factors
    counts = {
        "test": count_tasks(labels, labels.test, test_factors),
        "test at 10 shots": count_tasks(labels, labels.test, test_factors, shots=10),
        "val": count_tasks(labels, labels.val, val_factors),
        "training": count_tasks(replace(labels, groups=None), labels.train, all_factors),
    }
    single_count = count_tasks(labels, labels.test, test_factors, kind="single")
    if counts["test"] == 0 and single_count == 0:
        raise _no_test_task(labels, test_factors)
    if len(labels.train) < 2 * MIN_CLASS:
        raise InputError(
            f"Too few images to train on: {len(labels.train)}, where one task takes {2 * MIN_CLASS}. Add "
            "images, or lower --test-fraction."
        )
    if counts["val"] == 0:
        has_single = count_tasks(labels, labels.val, val_factors, kind="single") > 0
        needs = "the suite's -single kind" if has_single else "fewer shots or queries"
        note(f"The {len(labels.val):,} val images hold no task, so `--split val` needs {needs}.")
    return counts, single_count


def _no_test_task(labels: Labels, test_factors: Sequence[str]) -> InputError:
    ungrouped = replace(labels, groups=None)
    if any(count_tasks(ungrouped, labels.test, test_factors, kind) for kind in ("pair", "single")):
        return InputError(
            "Too few groups for any task: queries come from other groups than the support, so a class needs "
            f"{MIN_CLASS // 2} test images in some groups and as many in others. Add groups, or raise "
            "--test-fraction. --shared-groups lifts that rule, and inflates scores."
        )
    tested = [factor for factor in labels.factors if factor.name in test_factors]
    level_counts = ", ".join(f"{factor.name} has {len(factor.levels):,}" for factor in tested)
    differing = "two test factors" if len(tested) > 1 else "the test factor"
    return InputError(
        f"Too few images for any task: it takes two classes of {MIN_CLASS} test images that differ in "
        f"{differing}, and the {len(labels.test):,} test images hold none (levels: {level_counts}). Add "
        "images, raise --test-fraction, or make fewer levels, for numbers with --bins COLUMN=N."
    )


def first_levels(factor: Factor, count: int) -> str:
    return ", ".join(factor.levels[:count]) + (", …" if len(factor.levels) > count else "")


@dataclass(frozen=True, repr=False)
class AddedSuite:
    """What `add_data` made. Printing it shows the factors, their levels and the numbers of tasks."""

    info: StoreInfo
    tasks: dict[str, int]  # of the published kind, by where they are drawn
    single_tasks: int  # the test tasks of NAME-single
    suite: str
    test_factors: tuple[str, ...]

    @property
    def runnable_suite(self) -> str:
        """The suite, or its `-single` kind where only that has tasks."""
        return self.suite if self.tasks["test"] else f"{self.suite}-single"

    def __repr__(self) -> str:
        lines = [self.info.summary()]
        for factor in self.info.factors:
            role = "tested" if factor.name in self.test_factors else "not tested"
            levels = first_levels(factor, _LEVELS_SHOWN)
            lines.append(f"  {factor.name} ({role}), {len(factor.levels):,} levels: {levels}")
        counts = ", ".join(f"{count:,} {where}" for where, count in self.tasks.items())
        lines.append(f"Tasks: {counts}")
        if self.tasks["test"] < min(_FEW_TASKS, self.single_tasks / 2):
            lines.append(
                f"Few tasks have classes that differ in two factors. {self.suite}-single, whose classes "
                f"differ in one, has {self.single_tasks:,}."
            )
        return "\n".join(lines)
