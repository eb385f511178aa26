"""Task2Vec in the diversity view: columns beside 1−IoU, and tables of the suites' own tasks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from fewdiv.diversity.records import Measurement, Record
from fewdiv.results.intervals import FRACTION

from .tables import Cell, Chosen, Column, Row, Table

FLOOR_NOTE = (
    "Task2Vec's ± is a 95% interval over tasks. The floor is the distance between two draws of one task: "
    "only what lies above it comes from the tasks' classes."
)


def _longest(records: Iterable[Record]) -> list[Measurement]:
    """Keep each seed's longest measurement in a row, whose first tasks are those of the shorter ones."""
    measured = sorted(
        (each for each in records if isinstance(each, Measurement)), key=lambda each: each.tasks
    )
    return list({(each.suite, each.seed, each.recipe.label): each for each in measured}.values())


def _cells(measured: Sequence[Measurement]) -> list[Cell | None]:
    """The score and the floor, as means over the measurements."""
    if not measured:
        return [None, None]
    score = fmean(each.score for each in measured)
    score_margin = fmean(each.ci95 for each in measured)
    floor = fmean(each.floor for each in measured)
    floor_margin = fmean(each.floor_ci95 for each in measured)
    return [
        Cell(score, score_margin, covers="tasks", digits=3, limits=FRACTION),
        Cell(floor, floor_margin, covers="tasks", digits=3, limits=FRACTION),
    ]


def with_task2vec(table: Table, measured: Mapping[str, Sequence[Measurement]]) -> Table:
    """Add two columns for each recipe in use. `measured` goes by the rows' labels."""
    recipes = sorted({each.recipe.label for of_row in measured.values() for each in of_row})
    if not recipes:
        return table
    columns = list(table.columns)
    notes = list(table.notes)
    cells = {row.label: list(row.cells) for row in table.rows}
    for number, recipe in enumerate(recipes, 1):
        mark = f" {number}" if len(recipes) > 1 else ""
        columns += [Column(f"Task2Vec{mark}", table.facts), Column(f"Floor{mark}", table.facts)]
        notes.append(f"Task2Vec{mark}: {recipe}; the mean of the seeds that were measured.")
        for label, of_row in measured.items():
            cells[label] += _cells([each for each in of_row if each.recipe.label == recipe])
    rows = [replace(row, cells=cells[row.label]) for row in table.rows]
    return replace(table, columns=columns, rows=rows, notes=[*notes, FLOOR_NOTE])


def suite_tables(chosen: Chosen) -> list[Table]:
    """A table for each recipe, split and number of ways."""
    columns = [Column(title) for title in ("Task2Vec", "Floor", "Images in both draws (%)", "Tasks")]
    notes = [FLOOR_NOTE, "Images that both draws hold make the floor too low."]
    shipped, selection = chosen.sources.shipped_records, chosen.selection
    shipped_suites = {each.suite for each in shipped if each.trainer is None}
    by_row = defaultdict(list)
    for records in (shipped, chosen.sources.own_records):
        for each in records:
            is_selected = selection.has(each.suite, None) and selection.has_split(each.split)
            if isinstance(each, Measurement) and each.trainer is None and is_selected:
                mark = " (yours)" if records is not shipped and each.suite in shipped_suites else ""
                by_row[_suites_title(each), _suite_label(each) + mark].append(each)
    rows = defaultdict(list)
    for title, label in sorted(by_row):
        measured = _longest(by_row[title, label])
        overlap = Cell(100 * fmean(each.floor_overlap for each in measured), digits=0)
        tasks = Cell(sum(each.tasks for each in measured), digits=0)
        rows[title].append(Row(label, "suites", [*_cells(measured), overlap, tasks]))
    return [Table("diversity", title, columns, rows[title], notes, subject="Suite") for title in rows]


def _suites_title(measured: Measurement) -> str:
    return f"Task2Vec of the suites' {measured.split} tasks: {measured.ways}-way, {measured.recipe.label}"


def _suite_label(measured: Measurement) -> str:
    data = "partial data" if measured.partial else "data"
    facts = [f"v{measured.suite_version}", f"{data} {measured.data_fingerprint[:8]}"]
    if measured.test_factors:
        facts.append(f"testing {', '.join(measured.test_factors)}")
    return f"{measured.suite} ({', '.join(facts)})"
