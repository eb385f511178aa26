"""The diversity study: does MAML gain on USL as the tasks of `room` come from more factors?"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas
from matplotlib.figure import Figure

from fewdiv import InputError
from fewdiv.data.room import FACTORS, NAME
from fewdiv.devices.choice import choose_device
from fewdiv.diversity.task2vec import Task2Vec
from fewdiv.errors import unknown
from fewdiv.runs.task_diversity import SuiteTasks
from fewdiv.tasks.suites import Suite

from .duel import plan_duel, run_duel
from .output import draw, panels

# Easy and hard factors take turns, so that more factors do not simply mean harder tasks.
ORDER = ("object_hue", "shape", "floor_hue", "scale", "wall_hue", "orientation")
PAIRS = 2000


def nested_suites(order: Sequence[str]) -> list[Suite]:
    """Of the first two factors, the first three, and so on: a task's classes differ in a pair."""
    known = [factor.name for factor in FACTORS]
    for name in order:
        if name not in known:
            raise unknown("factor of room", name, known)
    if len(order) < 3 or len(set(order)) < len(order):
        raise InputError(f"Name three or more different factors, as in `--factors {','.join(ORDER[:3])}`.")
    return [
        Suite(
            name="-".join([NAME, *sorted(order[:count], key=known.index)]),
            version=1,
            group="custom",
            description="A step of the diversity study",
            data=NAME,
            train_data=NAME,
            test_factors=tuple(order[:count]),
        )
        for count in range(2, len(order) + 1)
    ]


def study(
    order: Sequence[str], task2vec: Task2Vec, out: Path, options: Mapping[str, Any], jobs: int = 1, **how: Any
) -> list[dict[str, Any]]:
    """Both train on the tested factors' labels. `how` has the arguments of `fewdiv.evaluate`."""
    if how.get("split", "test") != "test":
        raise InputError("The tasks of val always use all factors, so this study needs the test split.")
    suites = nested_suites(order)
    plans = [plan_duel(suite, out, {"factors": "oracle", **options}, **how) for suite in suites]
    rows = []
    for suite, plan in zip(suites, plans, strict=True):
        job = plan.jobs[0]
        tasks = SuiteTasks(suite, job.split, job.ways, job.seed, choose_device(job.device))
        iou, measured = tasks.iou(PAIRS), tasks.task2vec(task2vec)
        diversity = {"iou": iou["score"], "iou_error": iou["error"], "probe": task2vec.recipe.label}
        diversity |= {"task2vec": measured.score, "task2vec_ci95": measured.ci95, "floor": measured.floor}
        rows += [{"factors": len(suite.test_factors)} | row | diversity for row in run_duel(plan, jobs)]
    return rows


def title(row: dict[str, Any]) -> str:
    shape = f"{row['ways']}-way {row['shots']}-shot, width {row['width']}"
    return f"room (rendered): {shape}, {row['budget']} budget"


def plot(rows: list[dict[str, Any]]) -> Figure:
    table = pandas.DataFrame(rows)
    figure, both = panels(2, f"{title(rows[0])}; points are marked with their number of factors")
    for axes, (column, label) in zip(both, (("iou", "1 − IoU"), ("task2vec", "Task2Vec")), strict=True):
        for steps, part in table.groupby("adaptation_steps"):
            draw(axes, part[column], part, "gap", f"MAML, {steps} steps", linestyle="none")
        for row in table.drop_duplicates("factors").to_dict("records"):
            axes.annotate(str(row["factors"]), (row[column], row["gap"]), (5, 3), textcoords="offset points")
        axes.locator_params("x", nbins=5)
        axes.axhline(0, color="#999999", linewidth=0.8)
        axes.set(xlabel=f"{label} of the tasks", ylabel="MAML less USL (points)")
    both[0].legend(frameon=False)
    return figure
