"""The two studies on images, which run USL and MAML as `fewdiv eval` would.

Each gives a row for each of its settings and each number of MAML's adaptation steps.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from matplotlib.figure import Figure

from fewdiv import InputError, Result
from fewdiv.data import room
from fewdiv.devices import choose_device
from fewdiv.diversity.task2vec import Task2Vec
from fewdiv.errors import unknown
from fewdiv.progress import warn
from fewdiv.runs.evaluation import run_plan
from fewdiv.runs.fitting import fit_method
from fewdiv.runs.planning import Plan, make_plan
from fewdiv.runs.task_diversity import SuiteTasks
from fewdiv.tasks.suites import Suite, get_suite
from fewdiv.toolkit.maml.network import Network

from . import converged
from .report import Report, contrast, draw, draw_learners, panels

# Easy and hard factors take turns, so that more factors do not simply mean harder tasks.
ORDER = ("object_hue", "shape", "floor_hue", "scale", "wall_hue", "orientation")
IOU_PAIRS = 2000
MEASURES = {"iou": "1 − IoU", "task2vec": "Task2Vec"}
USL = "ConvergedUsl"
MAML_BY_STEPS = {5: "ConvergedMaml5", 10: "ConvergedMaml10"}
_SETTINGS = ("suite", "partial", "budget", "split", "ways", "shots", "episodes")


def transfer(suite_name: str, widths: Sequence[int], jobs: int = 1, **settings: Any) -> Report:
    """Compare the learners on one suite at several widths. `settings` are `fewdiv.evaluate`'s."""
    if "width" in settings["options"]:
        raise InputError("The study sets the option 'width' itself. Use --widths.")
    suite = get_suite(suite_name)
    # Every width is planned first, so that a bad one is refused before any training.
    plans = [plan_duel(suite, {"width": width}, **settings) for width in sorted(widths)]
    rows = []
    for plan in plans:
        for row in run_duel(plan, jobs):
            # Both learners keep the four blocks' parameters, whose number is the same at every image size.
            rows.append({**row, "parameters": Network(16, row["width"], ways=2).body_size})

    first = rows[0]
    tested = first["suite"]
    if first["partial"]:
        tested += " (partial data)"
    if first["split"] != "test":
        tested += f", {first['split']} split"
    title = f"{tested}: {first['ways']}-way {first['shots']}-shot, {first['budget']} budget"
    return Report(title, rows, _plot_widths(pandas.DataFrame(rows), title))


def _plot_widths(table: pandas.DataFrame, title: str) -> Figure:
    figure, (axes,) = panels(1, title)
    draw_learners(axes, table, "parameters")
    axes.set(xscale="log", xlabel="parameters (width)")
    sizes = table.drop_duplicates("width")
    tick_labels = [f"{size.parameters:,}\n({size.width})" for size in sizes.itertuples()]
    axes.set_xticks(sizes.parameters, tick_labels)
    axes.minorticks_off()
    return figure


def diversity(order: Sequence[str], task2vec: Task2Vec, jobs: int = 1, **settings: Any) -> Report:
    """Compare the learners as `room` gains factors. `settings` are `fewdiv.evaluate`'s.

    Both learners train on the tested factors' labels.
    """
    suites = nested_suites(order)
    plans = [plan_duel(suite, {"factors": "oracle"}, **settings) for suite in suites]
    rows = []
    for suite, plan in zip(suites, plans, strict=True):
        measures = _diversity_columns(suite, plan, task2vec)
        for row in run_duel(plan, jobs):
            rows.append({"factors": len(suite.test_factors), **row, **measures})
    first = rows[0]
    shape = f"{first['ways']}-way {first['shots']}-shot, width {first['width']}"
    title = f"room (rendered): {shape}, {first['budget']} budget"
    return Report(title, rows, _plot_factors(pandas.DataFrame(rows), title))


def nested_suites(order: Sequence[str]) -> list[Suite]:
    """Suites of the first two factors, the first three, and so on. A task's classes differ in a pair."""
    room_factors = [factor.name for factor in room.FACTORS]
    for name in order:
        if name not in room_factors:
            raise unknown("factor of room", name, room_factors)
    if len(order) < 3 or len(set(order)) < len(order):
        raise InputError(f"Name three or more different factors, as in `--factors {','.join(ORDER[:3])}`.")
    suites = []
    for count in range(2, len(order) + 1):
        tested = tuple(order[:count])
        in_rooms_order = sorted(tested, key=room_factors.index)
        suite = Suite(
            name="-".join([room.NAME, *in_rooms_order]),
            version=1,
            group="custom",
            description="A step of the diversity study",
            data=room.NAME,
            train_data=room.NAME,
            test_factors=tested,
        )
        suites.append(suite)
    return suites


def _diversity_columns(suite: Suite, plan: Plan, task2vec: Task2Vec) -> dict[str, Any]:
    """Both measures of the suite's test tasks, at the plan's first seed."""
    job = plan.jobs[0]
    device = choose_device(job.settings.device)
    tasks = SuiteTasks(suite, job.settings.split, job.ways, job.seed, device)
    iou = tasks.iou(IOU_PAIRS)
    measurement = tasks.task2vec(task2vec)
    return {
        "iou": iou["score"],
        "iou_error": iou["error"],
        "probe": task2vec.recipe.label,
        "task2vec": measurement.score,
        "task2vec_ci95": measurement.ci95,
        "floor": measurement.floor,
    }


def _plot_factors(table: pandas.DataFrame, title: str) -> Figure:
    figure, both_axes = panels(2, f"{title}; points are marked with their number of factors")
    for axes, measure in zip(both_axes, MEASURES, strict=True):
        for steps, part in table.groupby("adaptation_steps"):
            draw(axes, part, measure, "gap", f"MAML, {steps} steps", linestyle="none")
        for row in table.drop_duplicates("factors").to_dict("records"):
            point = (row[measure], row["gap"])
            axes.annotate(str(row["factors"]), point, xytext=(5, 3), textcoords="offset points")
        axes.locator_params("x", nbins=5)
        axes.axhline(0, color="#999999", linewidth=0.8)
        axes.set(xlabel=f"{MEASURES[measure]} of the tasks", ylabel="MAML minus USL (points)")
    both_axes[0].legend(frameon=False)
    return figure


def plan_duel(
    suite: Suite, defaults: dict[str, Any], out: Path, options: dict[str, Any], **settings: Any
) -> Plan:
    """Plan USL against MAML, which refuses bad input. `settings` are `fewdiv.evaluate`'s."""
    if settings.get("episodes") == 1:
        raise InputError("A study's intervals need at least 2 episodes. Raise --episodes.")
    # By file, so that worker processes can load them.
    methods = [f"{converged.__file__}:{name}" for name in (USL, *MAML_BY_STEPS.values())]
    return make_plan(methods, [suite], options=defaults | options, out=out / "results", **settings)


def run_duel(plan: Plan, jobs: int = 1) -> list[dict[str, Any]]:
    """Run the plan, and give a row for each number of adaptation steps."""
    results, error = run_plan(plan, jobs)
    if error:
        raise error
    results.sort(key=lambda result: result.seed)
    usl_accuracies = _accuracies(results, USL)

    shared = {name: getattr(results[0], name) for name in _SETTINGS}
    shared["seeds"] = len(usl_accuracies)
    shared["width"] = results[0].options["width"]
    usl_training = _training_columns(plan, USL, "usl")
    maml_training = _training_columns(plan, MAML_BY_STEPS[5], "maml")

    rows = []
    for steps, method in MAML_BY_STEPS.items():
        comparison = contrast(usl_accuracies, _accuracies(results, method))
        rows.append({**shared, "adaptation_steps": steps, **comparison, **usl_training, **maml_training})
    return rows


def _accuracies(results: list[Result], method: str) -> np.ndarray:
    """One method's accuracies in percent, [seeds, episodes]."""
    return np.array([result.episode_accuracies() for result in results if result.method == method])


def _training_columns(plan: Plan, method: str, prefix: str) -> dict[str, Any]:
    """Read from the cached fits the mean steps to the best score, and whether every seed levelled."""
    setups = [job.setup(plan.sources[method]) for job in plan.jobs if job.method == method]
    histories = [fit_method(setup).method.state_dict()["training"] for setup in setups]
    if any(np.argmax(history["scores"]) == 0 for history in histories):
        warn(f"{method} never beat its first check. Raise patience or lr with --set.")
    return {
        f"{prefix}_steps": round(np.mean([history["steps"] for history in histories])),
        f"{prefix}_converged": all(history["converged"] for history in histories),
    }
