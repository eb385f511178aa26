"""`fewdiv study`: does task diversity decide whether meta-learning helps?"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Option

from fewdiv.errors import InputError
from fewdiv.progress import warn
from fewdiv.results.statistics import DIFFERENCE, FRACTION, PERCENT, interval_text

from . import flags
from .output import print_json, print_table, running

if TYPE_CHECKING:
    from fewdiv.studies.report import Report

T = TypeVar("T")

app = typer.Typer(
    no_args_is_help=True, help="Compare MAML with transfer learning, at low and high diversity."
)

Out = Annotated[Path, Option(help="Folder for the CSV file, the figure and the result files.")]
Seeds = Annotated[str, Option(help="As in 0-3. With several, intervals cover training too.")]
Shots = Annotated[int, Option(help="Support images a class, at test time.")]
Jobs = Annotated[int, Option(help="Worker processes.")]

OUT = Path("study")
TASK2VEC_HEADERS = {"task2vec": "Task2Vec", "floor": "floor"}
CONTRAST_HEADERS = {
    "adaptation_steps": "steps",
    "usl": "USL",
    "maml": "MAML",
    "gap": "MAML - USL",
    "effect_size": "d",
    "verdict": "verdict",
}
# Decimal places of the measured columns; the others are printed as they are.
DIGITS = dict.fromkeys(("usl", "maml", "bayes", "gap"), 1) | {"effect_size": 2}
DIGITS |= dict.fromkeys(("hellinger", "iou", "task2vec", "floor"), 3)
# Of the columns with an interval that are no accuracies.
LIMITS = {"gap": DIFFERENCE, "task2vec": FRACTION, "floor": FRACTION}


@app.command()
def transfer(
    suite: flags.Suite,
    widths: Annotated[str, Option(help="Filters in each of the four blocks.")] = "8,16,32,64",
    budget: flags.Budget = "quick",
    seeds: Seeds = "0",
    shots: Shots = 5,
    ways: flags.Ways = None,
    episodes: flags.Episodes = None,
    split: flags.Split = "test",
    settings: flags.Settings = None,
    device: flags.Device = "auto",
    jobs: Jobs = 1,
    out: Out = OUT,
    as_json: flags.Json = False,
) -> None:
    """USL against MAML on a suite, both trained until their validation scores stop rising."""
    from fewdiv.studies import images

    network_widths = _numbers(widths, int, "--widths 8,16,32")
    _check_folder(out)
    with running():
        report = images.transfer(suite, network_widths, jobs, **flags.run_settings(locals()))
    name = f"transfer-{suite}"
    if split != "test":
        name += f"-{split}"
    if ways:
        name += f"-{ways}way"
    headers = {"width": "width", **CONTRAST_HEADERS}
    _show(report, headers, out, f"{name}-{shots}shot-{budget}", as_json)


@app.command()
def diversity(
    factors: Annotated[
        str, Option(help="Factors of room, in the order that they are added.", show_default="all six")
    ] = "",
    weights: flags.Weights = "imagenet",
    tasks: flags.Tasks = None,
    budget: flags.Budget = "quick",
    seeds: Seeds = "0",
    shots: Shots = 5,
    episodes: flags.Episodes = None,
    settings: flags.Settings = None,
    device: flags.Device = "auto",
    jobs: Jobs = 1,
    out: Out = OUT,
    as_json: flags.Json = False,
) -> None:
    """MAML minus USL on room, as tasks are drawn from more and more factors."""
    from fewdiv.diversity.task2vec import Task2Vec
    from fewdiv.runs.settings import parse_names
    from fewdiv.studies import images

    order = parse_names(factors) or images.ORDER
    task2vec = Task2Vec(weights=weights, preset="paper" if budget == "paper" else "quick", tasks=tasks)
    _check_folder(out)
    with running():
        report = images.diversity(order, task2vec, jobs, **flags.run_settings(locals()))
    headers = {"factors": "factors", "iou": "1 - IoU", **TASK2VEC_HEADERS, **CONTRAST_HEADERS}
    _show(report, headers, out, f"diversity-{shots}shot-{budget}", as_json)


@app.command()
def gaussian(
    spreads: Annotated[str, Option(help="Standard deviations of the class means.")] = "0.01,1,3,10",
    budget: flags.Budget = "quick",
    seed: flags.Seed = 0,
    out: Out = OUT,
    as_json: flags.Json = False,
) -> None:
    """Task2Vec, USL and MAML on Gaussian classes, whose true diversity is known."""
    from fewdiv.studies.gaussian import study

    _check_folder(out)
    report = study(_numbers(spreads, float, "--spreads 0.5,1,3"), budget, seed)
    headers = {"spread": "spread", "hellinger": "Hellinger", **TASK2VEC_HEADERS}
    headers |= {"bayes": "Bayes", **CONTRAST_HEADERS}
    _show(report, headers, out, f"gaussian-{budget}", as_json)


def _numbers(text: str, parse: Callable[[str], T], example: str) -> list[T]:
    """The distinct numbers of a list with commas."""
    try:
        numbers = [parse(part) for part in text.strip(", ").split(",")]
    except ValueError:
        raise InputError(
            f"Cannot read '{text}' as a list of numbers. Write, for example, `{example}`."
        ) from None
    return list(dict.fromkeys(numbers))


def _check_folder(out: Path) -> None:
    """Refuse an --out that is a file, before the study's work could be lost."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder with --out.")


def _show(report: "Report", headers: dict[str, str], out: Path, name: str, as_json: bool) -> None:
    """Save the rows and their figure, and print the columns that have a header."""
    report.save(out, name)
    rows = report.rows
    # The Gaussian study trains for a fixed time, and has no such columns.
    if not all(row.get("usl_converged", True) and row.get("maml_converged", True) for row in rows):
        warn("some validation scores were still rising. Raise max_checks with --set.")
    if as_json:
        print_json(rows)
        return
    cells = [[_cell(row, column) for column in headers] for row in rows]
    print_table(list(headers.values()), cells, report.title)
    print(f"\n± is a 95% interval over {rows[0]['covers']}. d is USL minus MAML, in standard deviations.")


def _cell(row: dict[str, Any], column: str) -> str:
    value = row[column]
    if value is None:
        return ""
    if column not in DIGITS:
        return str(value)
    digits = DIGITS[column]
    margin = row.get(f"{column}_ci95")
    if margin is None:
        return f"{value:.{digits}f}"
    return f"{value:.{digits}f} {interval_text(value, margin, digits, LIMITS.get(column, PERCENT))}"
