"""`fewdiv study`: does task diversity decide whether meta-learning helps?"""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar

import typer
from typer import Option

from fewdiv.errors import InputError

from . import flags
from .output import print_json, print_table

T = TypeVar("T")

app = typer.Typer(
    no_args_is_help=True, help="Compare MAML with transfer learning, at low and high diversity."
)

Out = Annotated[Path, Option(help="Folder for the CSV file, the figure and the result files.")]
Seeds = Annotated[str, Option(help="As in 0-3. With several, intervals cover training too.")]
Shots = Annotated[int, Option(help="Support images a class, at test time.")]
Jobs = Annotated[int, Option(help="Worker processes.")]

OUT = Path("study")
CONTRAST = {
    "adaptation_steps": "steps",
    "usl": "USL",
    "maml": "MAML",
    "gap": "MAML - USL",
    "effect_size": "d",
    "verdict": "verdict",
}
_DIGITS = {"effect_size": 2, "hellinger": 3, "iou": 3, "task2vec": 3, "floor": 3}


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
    from fewdiv.runs.arguments import parse_settings
    from fewdiv.studies import transfer as study

    how = {"budget": budget, "seeds": seeds, "shots": shots, "ways": ways, "episodes": episodes}
    how |= {"split": split, "device": device}
    sizes, options = _numbers(widths, int, "--widths 8,16,32"), parse_settings(settings or [])
    marks = [split] * (split != "test") + [f"{ways}way"] * bool(ways)
    _report(
        study,
        lambda: study.study(suite, sizes, out, options, jobs, **how),
        {"width": "width", **CONTRAST},
        out / "-".join(["transfer", suite, *marks, f"{shots}shot", budget]),
        as_json,
    )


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
    """MAML less USL on room, as tasks are drawn from more and more factors."""
    from fewdiv.diversity.task2vec import Task2Vec
    from fewdiv.runs.arguments import parse_names, parse_settings
    from fewdiv.studies import factor_count as study

    how = {
        "budget": budget,
        "seeds": seeds,
        "shots": shots,
        "episodes": episodes,
        "device": device,
    }
    order, options = parse_names(factors) or study.ORDER, parse_settings(settings or [])
    task2vec = Task2Vec(weights=weights, preset="paper" if budget == "paper" else "quick", tasks=tasks)
    _report(
        study,
        lambda: study.study(order, task2vec, out, options, jobs, **how),
        {"factors": "factors", "iou": "1 - IoU", "task2vec": "Task2Vec", "floor": "floor", **CONTRAST},
        out / f"diversity-{shots}shot-{budget}",
        as_json,
    )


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

    measures = {"spread": "spread", "hellinger": "Hellinger", "task2vec": "Task2Vec", "floor": "floor"}
    _report(
        study,
        lambda: study.study(_numbers(spreads, float, "--spreads 0.5,1,3"), budget, seed),
        {**measures, "bayes": "Bayes", **CONTRAST},
        out / f"gaussian-{budget}",
        as_json,
    )


def _numbers(text: str, kind: Callable[[str], T], example: str) -> list[T]:
    try:
        return list(dict.fromkeys(map(kind, text.strip(", ").split(","))))
    except ValueError:
        raise InputError(
            f"Cannot read '{text}' as a list of numbers. Write, for example, `{example}`."
        ) from None


def _report(
    study: ModuleType,
    run: Callable[[], list[dict[str, Any]]],
    columns: dict[str, str],
    stem: Path,
    as_json: bool,
) -> None:
    from fewdiv.progress import note
    from fewdiv.studies.output import save

    if stem.parent.exists() and not stem.parent.is_dir():
        raise InputError(f"{stem.parent} is a file. Name a folder with --out.")
    with redirect_stdout(sys.stderr):
        rows = run()
    paths = save(stem.parent, stem.name, rows, study.plot(rows))
    note(f"Wrote {' and '.join(map(str, paths))}")
    if not all(row.get(f"{name}_converged", True) for row in rows for name in ("usl", "maml")):
        note("Warning: some validation scores were still rising. Raise max_checks with --set.")
    if as_json:
        print_json(rows)
        return
    cells = [[_cell(row, name) for name in columns] for row in rows]
    print_table(list(columns.values()), cells, study.title(rows[0]))
    print(f"\n± is a 95% interval over {rows[0]['covers']}. d is USL less MAML, in standard deviations.")


def _cell(row: dict[str, Any], name: str) -> str:
    value, margin, digits = row[name], row.get(f"{name}_ci95"), _DIGITS.get(name, 1)
    if not isinstance(value, float) or name == "spread":
        return "" if value is None else str(value)
    return f"{value:.{digits}f}" + ("" if margin is None else f" ± {margin:.{digits}f}")
