"""`fewdiv diversity`."""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fewdiv.errors import InputError, unknown
from fewdiv.results.statistics import FRACTION, figure_text

from . import flags
from .output import print_json, print_table

if TYPE_CHECKING:
    from fewdiv.diversity.records import Measurement

METRICS = ("iou", "task2vec")


def diversity(
    suite: flags.Suite,
    method: Annotated[
        str | None,
        Option("--method", "-m", help="Measure its training tasks.", show_default="the suite's own tasks"),
    ] = None,
    metric: Annotated[str, Option(help="iou (one minus the overlap of classes) or task2vec.")] = "iou",
    pairs: Annotated[int, Option(min=2, help="iou: pairs of partitions to compare.")] = 30,
    probe: Annotated[str, Option(help="task2vec: resnet18 or resnet34.")] = "resnet18",
    weights: flags.Weights = "imagenet",
    preset: Annotated[str, Option(help="task2vec: quick, or the published settings, paper.")] = "quick",
    tasks: flags.Tasks = None,
    images: Annotated[int, Option(help="task2vec: images of each class in a task.")] = 20,
    budget: flags.Budget = "quick",
    seed: flags.Seed = 0,
    ways: flags.Ways = None,
    split: flags.Split = "test",
    settings: flags.Settings = None,
    device: flags.Device = "auto",
    as_json: flags.Json = False,
) -> None:
    """Measure how diverse a suite's tasks are, or those that a partition method trains on."""
    from fewdiv.data.labels import parse_split
    from fewdiv.devices import choose_device
    from fewdiv.diversity.task2vec import Task2Vec
    from fewdiv.progress import note
    from fewdiv.runs.planning import only_job
    from fewdiv.runs.settings import parse_settings
    from fewdiv.runs.task_diversity import MethodTasks, SuiteTasks
    from fewdiv.tasks.suites import get_suite

    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    if settings and not method:
        raise InputError("--set changes a method's options. Name one with --method.")

    # A method's own prints must not get into the table or the JSON.
    with redirect_stdout(sys.stderr):
        subject: MethodTasks | SuiteTasks
        if method:
            options = parse_settings(settings or [])
            job, setup = only_job(
                method, suite, seed, options, budget=budget, ways=ways, split=split, device=device
            )
            subject = MethodTasks(setup, job.suites[0], parse_split(split))
            method = job.method
            title = f"{method} on {suite}, {budget} budget"
        else:
            subject = SuiteTasks(get_suite(suite), parse_split(split), ways, seed, choose_device(device))
            title = f"The {split} tasks of {suite}"

        if metric == "iou":
            figures = {"pairs": pairs, **subject.iou(pairs)}
            rows = _iou_rows(figures, subject.ways)
        else:
            measurement = subject.task2vec(Task2Vec(probe, weights, preset, tasks, images))
            path = measurement.save()
            note(f"Wrote {path}")
            figures = measurement.model_dump(include={"recipe", "tasks", *measurement.FIGURES})
            rows = _task2vec_rows(measurement)

    partial = subject.store.info.partial
    if as_json:
        request = {"method": method, "suite": suite, "budget": budget if method else None, "seed": seed}
        print_json({**request, "metric": metric, "partial": partial, **figures})
        return
    if partial:
        title += " (partial data)"
    print_table(("measure", "value"), rows, f"{title}, seed {seed}")


def _iou_rows(figures: dict[str, Any], ways: int) -> list[tuple[str, object]]:
    if figures["score"] is None:
        score = "none: one partition"
        random_level = "none"
    else:
        score = f"{figure_text(figures['score'], figures['error'], 3, FRACTION)} (standard error)"
        random_level = f"{figures['random_level']:.3f}"
    return [
        ("partitions", figures["partitions"]),
        ("1 - IoU", score),
        ("1 - IoU of random partitions", random_level),
        ("learnability", f"{figures['learnability']:.1f}% (chance is {100 / ways:.0f}%)"),
    ]


def _task2vec_rows(measurement: "Measurement") -> list[tuple[str, object]]:
    score = figure_text(measurement.score, measurement.ci95, 3, FRACTION)
    floor = figure_text(measurement.floor, measurement.floor_ci95, 3, FRACTION)
    return [
        ("probe", measurement.recipe.label),
        ("Task2Vec diversity", f"{score} (95%, over {measurement.tasks} tasks)"),
        ("noise floor", f"{floor} (two draws of one task)"),
        ("images in both draws", f"{measurement.floor_overlap:.0%}"),
    ]
