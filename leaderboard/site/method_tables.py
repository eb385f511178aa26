"""The tables of a method's page: by shots, by factor, its cost, and each run."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fewdiv.grouping import grouped
from fewdiv.results.result import Result

from ..report.runs import Runs
from ..report.scores import EpisodeScores, Score
from ..rows.entries import Entry
from ..rows.settings import Setting
from ..views.ranking import accuracy_cell, data_notes
from ..views.reported import ACCURACY_NOTES, published_accuracy
from ..views.tables import NO_TRACK, Cell, Column, Row, Table
from ..views.tradeoffs import COST_COLUMNS, COST_NOTE, cost_cells, hardware
from .commands import Recipe, recipe, release_warning

VIEW = "method"
_RUN_COLUMNS = "Shots", "Seed", "Accuracy", "Fit on", "Precision", "Date", "Episode hash", "Versions"


class Part(NamedTuple):
    """An entry's results on one group of suites."""

    title: str
    accuracy: Table
    by_factor: Table
    cost: Table
    runs: Table
    recipe: Recipe
    change: str  # of the code, since these results


def method_parts(entry: Entry) -> list[Part]:
    ordered = sorted(entry.runs, key=lambda setting: setting.order)
    parts = []
    for settings in grouped(ordered, _part_of).values():
        title = _title(settings[0])
        named = f"{entry.title} on {title}"
        accuracies = {setting: accuracy_cell(entry, [setting]) for setting in settings}
        part = Part(
            title,
            accuracy=_by_shots(entry, accuracies, f"{named}: accuracy by shots"),
            by_factor=_by_factor(entry, accuracies, f"{named}: accuracy by factor"),
            cost=_cost(entry, settings, f"{named}: cost"),
            runs=_runs(entry, settings, f"{named}: each run"),
            recipe=recipe(entry, settings),
            change=release_warning(entry, settings),
        )
        parts.append(part)
    return parts


def _part_of(setting: Setting) -> tuple:
    if setting.is_custom or setting.partial:  # these may have been stored in several copies
        copy = tuple(setting.fingerprints.values())
        return _title(setting), copy, setting.factors if setting.is_custom else ()
    return _title(setting), setting.suite_version


def _title(setting: Setting) -> str:
    return f"{setting.heading}, {setting.conditions_but_shots}"


def _by_suite(settings: Sequence[Setting]) -> dict[str, dict[int, Setting]]:
    """Index settings by their suite and then by their shots."""
    suites = grouped(settings, lambda setting: setting.suite)
    return {suite: {setting.shots: setting for setting in alike} for suite, alike in suites.items()}


def _shots_columns(settings: Sequence[Setting]) -> dict[int, Column]:
    counts = sorted({setting.shots for setting in settings})
    return {shots: Column(f"{shots}-shot", {"shots": shots}) for shots in counts}


def _by_shots(entry: Entry, accuracies: Mapping[Setting, Cell | None], title: str) -> Table:
    settings = list(accuracies)
    by_shots = _shots_columns(settings)
    published = {
        (setting.suite, setting.shots): cell
        for setting in settings
        if (cell := published_accuracy(entry.first.method, setting._asdict()))
    }
    published_shots = sorted({shots for _, shots in published})
    rows = []
    for suite, of_suite in _by_suite(settings).items():
        cells = [accuracies[of_suite[shots]] if shots in of_suite else None for shots in by_shots]
        cells += [published.get((suite, shots)) for shots in published_shots]
        rows.append(Row(suite, NO_TRACK, cells, setting=next(iter(of_suite.values()))))
    columns = [*by_shots.values(), *(Column(f"Reported, {shots}-shot") for shots in published_shots)]
    notes = ["Accuracy in percent.", *data_notes(settings)]
    if published:
        notes += ACCURACY_NOTES
    return Table(VIEW, title, columns, rows, notes, subject="Suite")


def _by_factor(entry: Entry, accuracies: Mapping[Setting, Cell | None], title: str) -> Table:
    settings = list(accuracies)
    by_shots = _shots_columns(settings)
    rows = []
    for suite, of_suite in _by_suite(settings).items():
        cells: dict[str, dict[int, Cell]] = {}  # by factor, the worst first, and by shots
        for shots, setting in of_suite.items():
            runs = Runs(entry, None, setting)
            whole = accuracies[setting]
            assert whole
            for factor, score in EpisodeScores(runs).by_factor().items():
                cells.setdefault(factor, {})[shots] = _factor_cell(score, whole)
        for factor, of_factor in cells.items():
            rows.append(Row(f"{suite}: {factor}", NO_TRACK, [of_factor.get(shots) for shots in by_shots]))
    notes = ["Accuracy in percent. An episode counts for each factor that its classes differ in."]
    return Table(VIEW, title, list(by_shots.values()), rows, notes, subject="Suite and factor")


def _factor_cell(score: Score, whole: Cell) -> Cell:
    """Make a factor's cell, whose interval covers what that of the whole suite does."""
    accuracy = score.accuracy
    margin = accuracy.ci95_episodes if whole.covers == "episodes" else accuracy.ci95_seeds
    return Cell(
        accuracy.mean,
        margin,
        whole.covers,
        whole.seeds,
        margin_episodes=accuracy.ci95_episodes,
        unanswered=score.unanswered,
    )


def _cost(entry: Entry, settings: Sequence[Setting], title: str) -> Table:
    rows = []
    for setting in settings:
        cells = cost_cells(list(entry.runs[setting].values()))
        rows.append(Row(f"{setting.suite}, {setting.shots}-shot", NO_TRACK, cells))
    notes = [COST_NOTE, "One fit serves every number of shots and, without labels, every suite of its data."]
    return Table(VIEW, title, [Column(name) for name in COST_COLUMNS], rows, notes, subject="Suite")


def _runs(entry: Entry, settings: Sequence[Setting], title: str) -> Table:
    results = [result for setting in settings for result in entry.runs[setting].values()]
    rows = [Row(result.suite, NO_TRACK, _run_cells(result)) for result in results]
    return Table(VIEW, title, [Column(name) for name in _RUN_COLUMNS], rows, subject="Suite")


def _run_cells(result: Result) -> list[Cell | None]:
    return [
        Cell(result.shots, digits=0),
        Cell(result.seed, digits=0),
        Cell(result.accuracy, unanswered=result.unanswered_percent),
        Cell(hardware(result)),
        Cell(result.precision),
        Cell(str(result.created.date())),
        Cell(result.episodes_sha256[:12]),
        Cell(", ".join(f"{library} {version}" for library, version in result.versions.items())),
    ]
