"""`fewdiv diversity`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fewdiv.errors import InputError, unknown

from . import flags
from .output import print_json, print_table
from .tasks import only_job

if TYPE_CHECKING:
    from fewdiv.diversity.records import Measurement

METRICS = ("iou", "task2vec")
_TASK2VEC_FIELDS = {"recipe", "tasks", "score", "ci95", "floor", "floor_ci95", "floor_overlap"}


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
    import sys
    from contextlib import redirect_stdout

    from fewdiv.data.labels import parse_split
    from fewdiv.devices.choice import choose_device
    from fewdiv.diversity.task2vec import Task2Vec
    from fewdiv.progress import note
    from fewdiv.runs.task_diversity import MethodTasks, SuiteTasks
    from fewdiv.tasks.suites import get_suite

    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    if settings and not method:
        raise InputError("--set changes a method's options. Name one with --method.")
    with redirect_stdout(sys.stderr):
        subject: MethodTasks | SuiteTasks
        if method:
            job, setup = only_job(
                method, suite, seed, settings, budget=budget, ways=ways, split=split, device=device
            )
            subject = MethodTasks(setup, job.suites[0], job.split, budget)
            method, title = job.method, f"{job.method} on {suite}, {budget} budget"
        else:
            subject = SuiteTasks(get_suite(suite), parse_split(split), ways, seed, choose_device(device))
            title = f"The {split} tasks of {suite}"
        if metric == "iou":
            found = {"pairs": pairs} | subject.iou(pairs)
            rows = _iou_rows(found, subject.ways)
        else:
            measured = subject.task2vec(Task2Vec(probe, weights, preset, tasks, images))
            note(f"Wrote {measured.save()}")
            found = measured.model_dump(include=_TASK2VEC_FIELDS)
            rows = _task2vec_rows(measured)
    partial = subject.store.info.partial
    if as_json:
        asked = {
            "method": method,
            "suite": suite,
            "budget": method and budget,
            "seed": seed,
            "metric": metric,
        }
        print_json(asked | {"partial": partial} | found)
    else:
        print_table(("measure", "value"), rows, f"{title}{' (partial data)' * partial}, seed {seed}")


def _iou_rows(found: dict[str, Any], ways: int) -> list[tuple[str, object]]:
    score, random_level = "none: one partition", "none"
    if found["score"] is not None:
        score = f"{found['score']:.3f} ± {found['error']:.3f} (standard error)"
        random_level = f"{found['random_level']:.3f}"
    return [
        ("partitions", found["partitions"]),
        ("1 - IoU", score),
        ("1 - IoU of random partitions", random_level),
        ("learnability", f"{found['learnability']:.1f}% (chance is {100 / ways:.0f}%)"),
    ]


def _task2vec_rows(found: "Measurement") -> list[tuple[str, object]]:
    return [
        ("probe", found.recipe.label),
        ("Task2Vec diversity", f"{found.score:.3f} ± {found.ci95:.3f} (95%, over {found.tasks} tasks)"),
        ("noise floor", f"{found.floor:.3f} ± {found.floor_ci95:.3f} (two draws of one task)"),
        ("images in both draws", f"{found.floor_overlap:.0%}"),
    ]
