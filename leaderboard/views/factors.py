"""The factors view: how well each method found the tested factors, against its accuracy."""

from collections.abc import Sequence
from statistics import fmean

from fewdiv.diversity.records import MISSED_BELOW, Recovery, missed_factors

from ..rows.entries import Entry
from ..rows.settings import Setting
from .ranking import accuracy_cell, data_notes, entry_row
from .tables import Cell, Chosen, Column, Table
from .tradeoffs import by_setting, correlation_table

COLUMNS = "Recovery", "Missed", "MIG", "DCI disentanglement", "Seeds measured", "Accuracy"
AXIS = "Recovery of the tested factors (mean best AMI)"
NOTE = (
    "Recovery is a tested factor's best adjusted mutual information with any of the method's partitions, as "
    f"a mean over factors. A factor under {MISSED_BELOW} is missed. MIG and DCI are over all factors. "
    "`fewdiv factors` measures a method."
)


def factors_view(chosen: Chosen) -> list[Table]:
    """Make a table for each setting in which some method was measured."""
    tables = []
    for title, setting, present in by_setting(chosen.entries):
        rows = []
        for entry in present:
            if measured := _measured(entry, setting):
                cells = [*_cells(measured, setting), accuracy_cell(entry, [setting])]
                rows.append(entry_row(entry, [setting], cells))
        if rows:
            columns = [Column.of(name, setting) for name in COLUMNS]
            title = f"Factor recovery against accuracy on {title}"
            notes = [NOTE, *data_notes([setting])]
            tables.append(correlation_table("factors", title, columns, rows, notes, AXIS))
    return tables


def _measured(entry: Entry, setting: Setting) -> list[Recovery]:
    """Find a measurement for each seed. A fit that serves several suites may have one for each."""
    if setting.data != setting.train_data:  # then the tested factors are not those of the training images
        return []
    tested = {name for name, _ in setting.factors}
    results = entry.runs[setting].values()
    by_seed = {
        each.seed: each
        for each in entry.records
        if isinstance(each, Recovery) and tested & each.recovery.keys() and any(map(each.describes, results))
    }
    return list(by_seed.values())


def _cells(measured: Sequence[Recovery], setting: Setting) -> list[Cell | None]:
    # A factor that does not vary among the training images has no figure.
    tested = [name for name, _ in setting.factors if name in measured[0].recovery]
    recovery = {name: fmean(each.recovery[name] for each in measured) for name in tested}
    return [
        _mean(list(recovery.values())),
        Cell(f"{len(missed_factors(recovery))} of {len(recovery)}"),
        _mean([each.mig for each in measured if each.mig is not None]),
        _mean([each.dci.disentanglement for each in measured if each.dci]),
        Cell(len(measured), digits=0),
    ]


def _mean(values: Sequence[float]) -> Cell | None:
    return Cell(fmean(values), digits=2) if values else None
