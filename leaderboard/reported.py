"""The DRESS paper's numbers. They have tables of their own, and are never ranked or tested.

`published.csv` holds Tables 1 to 4 of Cui, Wu, Cresswell, Sui and Golestan, arXiv 2503.09679.
"""

import csv
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fewdiv.tasks.suites import declared_suites

from .grouping import grouped
from .settings import GROUP_TITLES
from .tables import Cell, Column, Row, Table
from .views import SCORE, correlation_table

CREDIT = "Reported by Cui, Wu, Cresswell, Sui and Golestan (DRESS, arXiv 2503.09679)."
ACCURACY_NOTES = [
    CREDIT,
    "Accuracy in percent over 4 seeds; ± is the paper's, half the standard deviation over seeds, not a 95% "
    "interval. Episodes and some of the protocol differ from fewdiv's, so these numbers are never ranked "
    "or tested against measured ones. The MAML methods are transductive, and some use pretrained models.",
]


class Published(NamedTuple):
    method: str
    suite: str
    shots: int | None  # None for diversity
    cell: Cell


def published() -> list[Published]:
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        lines = list(csv.DictReader(file))
    numbers = []
    for line in lines:
        shots = int(line["shots"]) if line["metric"] == "accuracy" else None
        mean, margin = float(line["mean"]), float(line["plus_minus"])
        cell = Cell(mean, margin, "as reported", status="reported", digits=1 if shots else 2)
        numbers.append(Published(line["method"], line["suite"], shots, cell))
    return numbers


def _row(method: str, cells: list[Cell | None]) -> Row:
    return Row(method, "reported", cells, status="reported")


def _table(title: str, numbers: list[Published], notes: list[str]) -> Table:
    cells = {(number.method, number.suite): number.cell for number in numbers}
    suites = list(dict.fromkeys(suite for _, suite in cells))
    methods = dict.fromkeys(method for method, _ in cells)
    rows = [_row(method, [cells.get((method, suite)) for suite in suites]) for method in methods]
    columns = [Column(suite, {"suite": suite, "shots": numbers[0].shots}) for suite in suites]
    return Table("reported", f"Reported. {title}", columns, rows, notes)


def _accuracy_title(number: Published) -> str:
    group = declared_suites()[number.suite].group
    return f"{GROUP_TITLES[group]}: 2-way {number.shots}-shot"


def reported_tables(wanted: Callable[[str, int | None], bool]) -> list[Table]:
    """Accuracy, ablations and diversity, on the suites and shots that are `wanted`."""
    numbers = [number for number in published() if wanted(number.suite, number.shots)]
    ablations = [number for number in numbers if number.method.startswith("dress-")]
    accuracies = [number for number in numbers if number.shots and number not in ablations]
    by_title = grouped(accuracies, _accuracy_title)
    if ablations:
        ablated = {(number.suite, number.shots) for number in ablations}
        whole = [
            each for each in accuracies if each.method == "dress" and (each.suite, each.shots) in ablated
        ]
        by_title["Ablations of dress: 2-way 5-shot"] = whole + ablations
    tables = [_table(title, each, ACCURACY_NOTES) for title, each in by_title.items()]
    if scores := [number for number in numbers if number.shots is None]:
        tables.append(_table(f"Task diversity ({SCORE})", scores, [CREDIT]))
    return tables


def reported_correlations(wanted: Callable[[str, int | None], bool]) -> list[Table]:
    """For each suite, the paper's diversities against its accuracies at 5 shots."""
    numbers = [number for number in published() if wanted(number.suite, 5)]
    accuracies = {(number.method, number.suite): number.cell for number in numbers if number.shots == 5}
    diversities = [number for number in numbers if number.shots is None]
    notes = [CREDIT, "The correlation is fewdiv's, computed from the paper's numbers."]
    tables = []
    for suite, of_suite in grouped(diversities, lambda number: number.suite).items():
        rows = []
        for number in of_suite:
            cells = number.cell, accuracies[number.method, suite]
            rows.append(_row(number.method, [replace(cell, margin=None, covers=None) for cell in cells]))
        title = f"Reported. Diversity against accuracy on {suite}: 2-way 5-shot"
        columns = [Column(name, {"suite": suite, "shots": 5}) for name in (SCORE, "Accuracy")]
        tables.append(correlation_table("diversity-accuracy", title, columns, rows, notes))
    return tables
