"""Task2Vec in the diversity view: columns beside 1−IoU, and tables of the suites' own tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from fewdiv.diversity.records import Measurement

from .entries import grouped
from .tables import Cell, Column, Row, Table

FLOOR_NOTE = (
    "Task2Vec's ± is a 95% interval over tasks. The floor is the distance between two draws of one task: "
    "only what lies above it comes from the tasks' classes."
)


def _cells(measured: Sequence[Measurement]) -> list[Cell | None]:
    """The score and the floor, as means over the measurements."""
    if not measured:
        return [None, None]

    def mean(field: str) -> float:
        return fmean(getattr(each, field) for each in measured)

    return [
        Cell(mean(value), mean(margin), covers="tasks", digits=3)
        for value, margin in (("score", "ci95"), ("floor", "floor_ci95"))
    ]


def with_task2vec(table: Table, measured: Mapping[str, Sequence[Measurement]]) -> Table:
    """Two more columns for each recipe in use. `measured` goes by the rows' labels."""
    labels = sorted({each.recipe.label for own in measured.values() for each in own})
    columns, rows, notes = list(table.columns), table.rows, list(table.notes)
    for number, label in enumerate(labels, 1):
        mark = f" {number}" * (len(labels) > 1)
        columns += [Column(f"Task2Vec{mark}"), Column(f"Floor{mark}")]
        notes.append(f"Task2Vec{mark}: {label}; the mean of the seeds that were measured.")
        cells = {
            row: _cells([each for each in own if each.recipe.label == label]) for row, own in measured.items()
        }
        rows = [replace(row, cells=[*row.cells, *cells[row.label]]) for row in rows]
    return replace(table, columns=columns, rows=rows, notes=notes + [FLOOR_NOTE] * bool(labels))


def suite_tables(measured: Sequence[Measurement]) -> list[Table]:
    """A table for each recipe, split and number of ways."""
    titles = ("Task2Vec", "Floor", "Images in both draws (%)", "Tasks")
    by_title = grouped(
        measured,
        lambda each: f"Task2Vec of the suites' {each.split} tasks: {each.ways}-way, {each.recipe.label}",
    )
    tables = []
    for title, alike in sorted(by_title.items()):
        rows = []
        for label, same in sorted(grouped(alike, _suite_label).items()):
            overlap, tasks = fmean(each.floor_overlap for each in same), sum(each.tasks for each in same)
            rows.append(
                Row(label, "suites", [*_cells(same), Cell(100 * overlap, digits=0), Cell(tasks, digits=0)])
            )
        notes = [FLOOR_NOTE, "Images that both draws hold make the floor too low."]
        tables.append(Table("diversity", title, list(map(Column, titles)), rows, notes, subject="Suite"))
    return tables


def _suite_label(measured: Measurement) -> str:
    marks = f"v{measured.suite_version}, {'partial ' * measured.partial}data {measured.data_fingerprint[:8]}"
    return f"{measured.suite} ({marks})"
