"""The views that set accuracy against diversity, against the factors found, and against compute."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from fewdiv.diversity.records import MISSED_BELOW, Recovery, missed_factors
from fewdiv.results.result import Result

from ..rows.entries import Entry
from ..rows.settings import Setting
from .diversity import SCORE, iou_cells, mean_cell
from .ranking import accuracy_cell, data_notes, entry_row, factor_remark, like_settings
from .tables import Cell, Chosen, Column, Scatter, Table

DIVERSITY_PLOT = Scatter(0, -1, f"Diversity of the training tasks ({SCORE})")
COST_COLUMNS = "Fit (s)", "Test (s)", "Total (s)", "Fit on"
COST_NOTE = (
    "Wall-clock seconds for one seed from nothing, with every stage of the fit and the embedding of the test "
    "images. They depend on the hardware and its load, and leave out the training of external models."
)
_RECOVERY_NOTE = (
    "Recovery is a tested factor's best adjusted mutual information with any of the method's partitions, as "
    f"a mean over factors. A factor under {MISSED_BELOW} is missed. MIG and DCI are over all factors. "
    "`fewdiv factors` measures a method."
)


def correlation_view(chosen: Chosen) -> list[Table]:
    blank = Table(
        "diversity-accuracy", "Diversity against accuracy", [], [], scatter=DIVERSITY_PLOT, correlates=True
    )
    return list(_by_setting(blank, (SCORE, "Learnability", "Accuracy"), chosen.entries, _diversity_cells))


def factors_view(chosen: Chosen) -> list[Table]:
    plot = Scatter(0, -1, "Recovery of the tested factors (mean best AMI)")
    blank = Table(
        "factors", "Factor recovery against accuracy", [], [], [_RECOVERY_NOTE], plot, correlates=True
    )
    columns = "Recovery", "Missed", "MIG", "DCI disentanglement", "Seeds measured", "Accuracy"
    return list(_by_setting(blank, columns, chosen.entries, _recovery_cells))


def compute_view(chosen: Chosen) -> list[Table]:
    def cells(entry: Entry, setting: Setting) -> list[Cell | None]:
        return [accuracy_cell(entry, [setting]), *cost_cells(list(entry.runs[setting].values()))]

    plot = Scatter(3, 0, "Seconds to fit and test one seed", log_x=True)
    blank = Table("compute", "Accuracy against compute", [], [], [COST_NOTE], plot)
    tables = list(_by_setting(blank, ("Accuracy", *COST_COLUMNS), chosen.entries, cells))
    for table in tables:
        table.rows.sort(key=lambda row: -float(row.cells[0].value) if row.cells[0] else 0)
    return tables


def _by_setting(
    blank: Table,
    headings: Sequence[str],
    entries: Sequence[Entry],
    cells_of: Callable[[Entry, Setting], list[Cell | None]],
) -> Iterator[Table]:
    """Fill in a `blank` table for each setting, with a row for each entry that has cells there."""
    all_settings = [setting for entry in entries for setting in entry.runs]
    for title, settings in like_settings(entries).items():
        for setting in settings:
            found = {entry: cells_of(entry, setting) for entry in entries if setting in entry.runs}
            rows = [entry_row(entry, [setting], cells) for entry, cells in found.items() if cells]
            if rows:
                suite = setting.distinct_name + factor_remark(setting, all_settings)
                yield replace(
                    blank,
                    title=f"{blank.title} on {suite}: {title.conditions}",
                    columns=[Column.of(heading, setting) for heading in headings],
                    rows=rows,
                    notes=[*blank.notes, *data_notes([setting])],
                )


def _diversity_cells(entry: Entry, setting: Setting) -> list[Cell | None]:
    _, _, score, _, learnability = iou_cells(list(entry.runs[setting].values()))
    if score is None:
        return []
    return [replace(score, margin=None, covers=None), learnability, accuracy_cell(entry, [setting])]


def _recovery_cells(entry: Entry, setting: Setting) -> list[Cell | None]:
    tested = [name for name, _ in setting.factors]
    records = [each for each in entry.records if any(map(each.describes, entry.runs[setting].values()))]
    # A fit that serves several suites may have been measured for each, and counts once.
    by_seed = {
        each.seed: each for each in records if isinstance(each, Recovery) and each.recovery.keys() & tested
    }
    measured = list(by_seed.values())
    # If the suite trains on other data, its tested factors are not those of the training images.
    if not measured or setting.data != setting.train_data:
        return []
    # A factor that does not vary among the training images has no figure.
    tested = [name for name in tested if name in measured[0].recovery]
    recovery = {name: fmean(each.recovery[name] for each in measured) for name in tested}
    return [
        mean_cell(recovery.values(), 2),
        Cell(f"{len(missed_factors(recovery))} of {len(recovery)}"),
        mean_cell([each.mig for each in measured], 2),
        mean_cell([each.dci.disentanglement for each in measured if each.dci], 2),
        Cell(len(measured), digits=0),
        accuracy_cell(entry, [setting]),
    ]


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
