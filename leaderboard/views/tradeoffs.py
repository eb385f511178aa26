"""The views beyond accuracy: diversity, and accuracy against diversity or compute."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from fewdiv.grouping import grouped
from fewdiv.results.intervals import FRACTION
from fewdiv.results.result import Diversity, Result

from ..rows.entries import Entry
from ..rows.settings import Setting
from .ranking import accuracy_cell, accuracy_of, data_notes, entry_row, factor_remark, like_settings
from .tables import Cell, Chosen, Column, Row, Scatter, Table
from .task2vec import _longest, suite_tables, with_task2vec

SCORE = "1−IoU"
DIVERSITY = f"Diversity of the training tasks ({SCORE})"
_DIVERSITY_COLUMNS = "Seeds", "Partitions", SCORE, "Random level", "Learnability"
COST_COLUMNS = "Fit (s)", "Test (s)", "Total (s)", "Fit on"
COST_NOTE = (
    "Wall-clock seconds for one seed from nothing, with every stage of the fit and the embedding of the test "
    "images. They depend on the hardware and its load, and leave out the training of external models."
)
NOISE_NOTE = (
    "Noise maximises 1−IoU, so it never ranks methods. Read it beside the level of random partitions "
    "with the same class sizes, and beside learnability, which is at chance for noise."
)


def _diversities(results: Sequence[Result]) -> list[Diversity]:
    """The diversity of each seed's fit, once."""
    return list({result.seed: result.diversity for result in results if result.diversity}.values())


def _mean(fits: list[Diversity], field: str, digits: int) -> Cell | None:
    values = [value for fit in fits if (value := getattr(fit, field)) is not None]
    return Cell(fmean(values), digits=digits) if values else None


def _score(fits: list[Diversity]) -> Cell | None:
    scored = [fit for fit in fits if fit.score is not None]
    if (cell := _mean(scored, "score", 3)) is None:
        return None
    errors = [fit.error for fit in scored if fit.error]
    if not errors:
        return cell
    # The mean of the fits' errors: seeds may have sampled the same pairs, so their errors need not cancel.
    return replace(cell, margin=fmean(errors), covers="standard error over pairs", limits=FRACTION)


def diversity_view(chosen: Chosen) -> list[Table]:
    """The diversity of the methods' training tasks and, unless methods are named, of the suites' own."""
    of_suites = [] if chosen.selection.methods else suite_tables(chosen)
    return _training_tables(chosen.entries) + of_suites


def _training_tables(entries: Sequence[Entry]) -> list[Table]:
    """A table for each training set and budget. A supervised method's tasks depend on the suite too."""
    fitted = [
        (setting, entry)
        for entry in entries
        for setting, runs in entry.runs.items()
        if any(result.diversity for result in runs.values())
    ]
    fitted.sort(key=lambda pair: pair[0].order)
    notes = ["Means over seeds; ± is a fit's standard error over pairs of partitions.", NOISE_NOTE]
    tables = []
    for title, pairs in grouped(fitted, lambda pair: _training_title(pair[0])).items():
        all_settings = [setting for setting, _ in pairs]
        facts = {name: getattr(all_settings[0], name) for name in ("train_data", "budget")}
        columns = [Column(name, facts) for name in _DIVERSITY_COLUMNS]
        settings_by_row: dict[tuple[Entry, str], list[Setting]] = defaultdict(list)
        for setting, entry in pairs:
            settings_by_row[entry, _fit_remark(entry, setting, all_settings)].append(setting)
        rows, measured = [], {}
        for (entry, remark), settings in settings_by_row.items():
            label = entry.label + remark
            results = [result for setting in settings for result in entry.runs[setting].values()]
            row = entry_row(entry, settings, _diversity_cells(_diversities(results)))
            rows.append(replace(row, label=label, title=entry.title + remark, status=""))
            measured[label] = _longest(each for each in entry.records if any(map(each.describes, results)))
        table = Table("diversity", title, columns, sorted(rows, key=lambda row: row.label), notes)
        tables.append(with_task2vec(table, measured))
    return tables


def _fit_remark(entry: Entry, setting: Setting, settings: Sequence[Setting]) -> str:
    if not entry.first.supervised:
        return ""
    return f" for {setting.suite}{factor_remark(setting, settings)}"


def _diversity_cells(fits: list[Diversity]) -> list[Cell | None]:
    return [
        Cell(len(fits), digits=0),
        _mean(fits, "partitions", digits=0),
        _score(fits),
        _mean(fits, "random_level", digits=3),
        _mean(fits, "learnability", digits=1),
    ]


def _training_title(setting: Setting) -> str:
    parts = [f"{setting.ways}-way", f"{setting.budget} budget"]
    if setting.split != "test":
        parts.append(f"{setting.split} split")
    if setting.partial:
        parts.append("partial data")
    return f"Task diversity on {setting.train_data} ({setting.train_fingerprint[:8]}): {', '.join(parts)}"


def by_setting(entries: Sequence[Entry]) -> Iterator[tuple[str, Setting, list[Entry]]]:
    """Each setting with a title, and the entries that were run in it."""
    all_settings = [setting for entry in entries for setting in entry.runs]
    for title, settings in like_settings(entries).items():
        for setting in settings:
            suite = setting.distinct_name + factor_remark(setting, all_settings)
            present = [entry for entry in entries if setting in entry.runs]
            yield f"{suite}: {title.conditions}", setting, present


def correlation_table(
    view: str, title: str, columns: list[Column], rows: list[Row], notes: list[str], x_label: str = DIVERSITY
) -> Table:
    """Make a table that plots and correlates its first column against its last."""
    return Table(view, title, columns, rows, notes, Scatter(0, len(columns) - 1, x_label), correlates=True)


def correlation_view(chosen: Chosen) -> list[Table]:
    tables = []
    for title, setting, present in by_setting(chosen.entries):
        rows = []
        for entry in present:
            fits = _diversities(list(entry.runs[setting].values()))
            if score := _score(fits):
                cells = [replace(score, margin=None, covers=None), _mean(fits, "learnability", 1)]
                rows.append(entry_row(entry, [setting], [*cells, accuracy_cell(entry, [setting])]))
        if rows:
            columns = [Column.of(name, setting) for name in (SCORE, "Learnability", "Accuracy")]
            title = f"Diversity against accuracy on {title}"
            tables.append(
                correlation_table("diversity-accuracy", title, columns, rows, data_notes([setting]))
            )
    return tables


def hardware(result: Result) -> str:
    """Name the hardware that a result's method was fitted on."""
    if result.handed_in:
        return "elsewhere"
    threads = "1 thread" if result.fit_threads == 1 else f"{result.fit_threads} threads"
    return f"{result.fit_device}, {threads}"


def cost_cells(results: Sequence[Result]) -> list[Cell | None]:
    """Seconds of fitting, of testing and of both, and the hardware."""
    machines = Cell("; ".join(sorted({hardware(result) for result in results})))
    if any(result.handed_in for result in results):
        # Its work was done out of sight, and a cost of nothing would put it ahead of all others.
        return [None, None, None, machines]
    fit = fmean(result.fit_seconds for result in results)
    test = fmean(result.test_seconds for result in results)
    return [Cell(fit), Cell(test), Cell(fit + test), machines]


def compute_view(chosen: Chosen) -> list[Table]:
    tables = []
    for title, setting, present in by_setting(chosen.entries):
        rows = []
        for entry in sorted(present, key=lambda entry: -accuracy_of(entry, [setting]).mean):
            cells = [accuracy_cell(entry, [setting]), *cost_cells(list(entry.runs[setting].values()))]
            rows.append(entry_row(entry, [setting], cells))
        columns = [Column.of(name, setting) for name in ("Accuracy", *COST_COLUMNS)]
        notes = [COST_NOTE, *data_notes([setting])]
        title = f"Accuracy against compute on {title}"
        scatter = Scatter(3, 0, "Seconds to fit and test one seed", log_x=True)
        tables.append(Table("compute", title, columns, rows, notes, scatter))
    return tables
