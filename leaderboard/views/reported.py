"""The DRESS paper's numbers. They stand apart from measured ones, and are never ranked or tested.

`published.csv` holds Tables 1 to 4 of Cui, Wu, Cresswell, Sui and Golestan, arXiv 2503.09679.
"""

import csv
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from fewdiv.grouping import grouped
from fewdiv.methods.submission import Submission
from fewdiv.tasks.suites import declared_suites

from ..rows.selection import Selection
from ..rows.settings import GROUP_TITLES
from .diversity import SCORE
from .tables import Cell, Chosen, Column, Row, Table
from .tradeoffs import DIVERSITY_PLOT

WAYS = 2
ABLATED = "dress"
CREDIT = "Reported by Cui, Wu, Cresswell, Sui and Golestan (DRESS, arXiv 2503.09679)."
ACCURACY_NOTES = [
    CREDIT,
    "Those numbers are means of 4 seeds at the full budget, on whole data and on other episodes, so they are "
    "never ranked or tested against measured ones. Their ± is half the standard deviation over seeds. "
    "Their MAML methods are transductive, and some use pretrained models.",
]

Submissions = Mapping[str, Submission]


class Published(NamedTuple):
    method: str
    suite: str
    shots: int | None  # None for diversity
    cell: Cell

    @property
    def is_ablation(self) -> bool:
        return self.method.startswith(f"{ABLATED}-")


@cache
def published() -> tuple[Published, ...]:
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        lines = list(csv.DictReader(file))
    numbers = []
    for line in lines:
        shots = int(line["shots"]) if line["metric"] == "accuracy" else None
        mean, margin = float(line["mean"]), float(line["plus_minus"])
        cell = Cell(mean, margin, "as reported", status="reported", digits=1 if shots else 2)
        numbers.append(Published(line["method"], line["suite"], shots, cell))
    return tuple(numbers)


def published_accuracy(method: str, facts: Mapping) -> Cell | None:
    """The paper's figure for the column with these facts, if it tested the same kind of episode."""
    if facts["group"] == "custom" or facts["split"] != "test" or facts["ways"] != WAYS:
        return None
    for number in published():
        if (number.method, number.suite, number.shots) == (method, facts["suite"], facts["shots"]):
            return number.cell
    return None


def with_published_rows(table: Table, chosen: Chosen) -> Table:
    """A table of measured accuracies, with a block of the published ones that fit its columns."""
    rows = []
    for method in _methods_for(table, chosen.selection):
        cells = [published_accuracy(method, column.facts) for column in table.columns if not column.is_mean]
        if not any(cells):
            continue
        if table.columns[-1].is_mean:
            # The paper's margins cannot be combined, so their mean has none.
            values = [float(cell.value) for cell in cells if cell]
            cells.append(Cell(fmean(values), status="reported") if all(cells) else None)
        rows.append(_row(method, cells, chosen.sources.submissions))
    if not rows:
        return table
    return replace(table, rows=[*table.rows, *rows], notes=[*table.notes, *ACCURACY_NOTES])


def _methods_for(table: Table, selection: Selection) -> list[str]:
    numbers = [number for number in published() if selection.has_method(number.method)]
    if table.view == "ablations":
        measured = {row.entry.first.method for row in table.rows if row.entry}
        numbers = [number for number in numbers if number.method in measured]
    elif not selection.methods:
        numbers = [number for number in numbers if not number.is_ablation]
    return list(dict.fromkeys(number.method for number in numbers))


def _row(method: str, cells: list[Cell | None], submissions: Submissions) -> Row:
    title = submissions[method].shown_title if method in submissions else method
    return Row(method, "reported", cells, status="reported", title=title)


def _table(subject: str, numbers: list[Published], notes: list[str], submissions: Submissions) -> Table:
    cells = {(number.method, number.suite): number.cell for number in numbers}
    suites = list(dict.fromkeys(suite for _, suite in cells))
    rows = []
    for method in dict.fromkeys(method for method, _ in cells):
        rows.append(_row(method, [cells.get((method, suite)) for suite in suites], submissions))
    shots = numbers[0].shots
    title = f"Reported. {subject}"
    columns = [
        Column(suite, {"suite": suite, "shots": shots}, (declared_suites()[suite].title,)) for suite in suites
    ]
    if shots is None:
        return Table("reported", title, columns, rows, notes)
    title += f": {WAYS}-way"
    return Table("reported", f"{title} {shots}-shot", columns, rows, notes, title_but_shots=title)


def _selected(selection: Selection) -> list[Published]:
    if not selection.has_split("test"):
        return []
    of_methods = [number for number in published() if selection.has_method(number.method)]
    return [number for number in of_methods if selection.has(number.suite, number.shots)]


def reported_view(chosen: Chosen) -> list[Table]:
    tables = reported_tables(chosen.selection, chosen.sources.submissions)
    if "diversity-accuracy" in chosen.views:
        tables += _correlations(chosen.selection, chosen.sources.submissions)
    return tables


def reported_tables(selection: Selection, submissions: Submissions) -> list[Table]:
    """Make the paper's tables of accuracy, ablations and diversity."""
    numbers = _selected(selection)
    ablations = [number for number in numbers if number.is_ablation]
    accuracies = [number for number in numbers if number.shots and not number.is_ablation]
    by_subject = grouped(
        accuracies, lambda each: (GROUP_TITLES[declared_suites()[each.suite].group], each.shots)
    )
    if ablations:
        ablated = {(number.suite, number.shots) for number in ablations}
        whole = [
            each for each in accuracies if each.method == ABLATED and (each.suite, each.shots) in ablated
        ]
        by_subject[f"Ablations of {ABLATED}", 5] = whole + ablations
    notes = ["Accuracy in percent.", *ACCURACY_NOTES]
    tables = [_table(subject, each, notes, submissions) for (subject, _), each in by_subject.items()]
    if scores := [number for number in numbers if number.shots is None]:
        tables.append(_table(f"Task diversity ({SCORE})", scores, [CREDIT], submissions))
    return tables


def _correlations(selection: Selection, submissions: Submissions) -> list[Table]:
    """For each suite, the paper's diversities against its accuracies at 5 shots."""
    numbers = _selected(selection)
    accuracies = {(number.method, number.suite): number.cell for number in numbers if number.shots == 5}
    diversities = [each for each in numbers if each.shots is None and (each.method, each.suite) in accuracies]
    notes = [CREDIT, "The correlation is fewdiv's, computed from the paper's numbers."]
    tables = []
    for suite, of_suite in grouped(diversities, lambda number: number.suite).items():
        rows = []
        for number in of_suite:
            cells = number.cell, accuracies[number.method, suite]
            bare: list[Cell | None] = [replace(cell, margin=None, covers=None) for cell in cells]
            rows.append(_row(number.method, bare, submissions))
        title = f"Reported. Diversity against accuracy on {suite}: {WAYS}-way 5-shot"
        columns = [Column(name, {"suite": suite, "shots": 5}) for name in (SCORE, "Accuracy")]
        tables.append(
            Table("diversity-accuracy", title, columns, rows, notes, DIVERSITY_PLOT, correlates=True)
        )
    return tables
