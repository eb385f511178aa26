"""Tables as every view makes them and every format shows them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fewdiv.results.statistics import Estimate

from .correlation import Correlation
from .entries import Entry, grouped
from .settings import Setting

TRACKS = {
    "label-free": "Label-free",
    "external-data": "With external data",
    "supervised": "Supervised bounds",
    "reported": "Reported",
    "suites": "Suites",
}
TRANSDUCTIVE_MARK = "†"


@dataclass(frozen=True)
class Cell:
    value: float | str
    margin: float | None = None
    covers: str | None = None  # what the margin is
    seeds: int | None = None
    status: str | None = None
    bold: bool = False
    digits: int = 1
    margin_episodes: float | None = None

    @classmethod
    def of(cls, estimate: Estimate, status: str | None = None) -> "Cell":
        cell = cls(estimate.mean, estimate.ci95, estimate.covers, estimate.seeds, status)
        return replace(cell, margin_episodes=estimate.ci95_episodes)

    @property
    def narrow_by_luck(self) -> bool:
        return round(self.margin_episodes or 0, self.digits) > round(self.margin or 0, self.digits)

    @property
    def figure(self) -> str:
        if isinstance(self.value, str):
            return self.value
        margin = "" if self.margin is None else f" ± {self.margin:.{self.digits}f}"
        return f"{self.value:.{self.digits}f}{margin}"

    @property
    def remark(self) -> str:
        if self.seeds is None:
            return ""
        if self.narrow_by_luck:
            return f"({self.seeds}; ep. ± {self.margin_episodes:.{self.digits}f})"
        return f"({self.seeds}, ep.)" if self.covers == "episodes" else f"({self.seeds})"


@dataclass(frozen=True)
class Row:
    label: str
    track: str
    cells: list[Cell | None]
    transductive: bool = False
    status: str = ""
    rank: int | None = None
    entry: Entry | None = None

    @property
    def marks(self) -> str:
        """What follows the label."""
        status = f" ({self.status})" if self.status in ("provisional", "variant") else ""
        return f" {TRANSDUCTIVE_MARK}" * self.transductive + status


class Column(NamedTuple):
    title: str
    facts: Mapping[str, object] = {}  # the fields of `Setting` that hold for the whole column

    @classmethod
    def of(cls, title: str, *settings: Setting) -> "Column":
        values = dict(zip(Setting._fields, zip(*settings, strict=True), strict=True))
        return cls(title, {name: each[0] for name, each in values.items() if len(set(each)) == 1})


class Scatter(NamedTuple):
    """Which columns to plot."""

    x: int
    y: int
    log_x: bool = False


@dataclass(frozen=True)
class Table:
    view: str
    title: str
    columns: list[Column]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    scatter: Scatter | None = None
    correlation: Correlation | None = None
    subject: str = "Method"  # what a row is

    @property
    def has_ranks(self) -> bool:
        return any(row.rank for row in self.rows)

    @property
    def headers(self) -> list[str]:
        return ["Rank"] * self.has_ranks + [self.subject, *(column.title for column in self.columns)]

    @property
    def sections(self) -> dict[str, list[Row]]:
        by_track = grouped(self.rows, lambda row: row.track)
        return {track: by_track[track] for track in TRACKS if track in by_track}

    @property
    def ordered_rows(self) -> list[Row]:
        return [row for rows in self.sections.values() for row in rows]

    @property
    def legend(self) -> list[str]:
        """The notes, and the meaning of each mark that the table uses."""
        cells = [cell for row in self.rows for cell in row.cells if cell]
        covers = {cell.covers for cell in cells}
        statuses = {row.status for row in self.rows} | {cell.status for cell in cells}
        lucky, bold = any(cell.narrow_by_luck for cell in cells), any(cell.bold for cell in cells)
        weak = any(cell.bold and cell.seeds == 2 for cell in cells)
        meanings = {
            "(n): n seeds; the 95% interval covers training and episodes.": "seeds and episodes" in covers,
            "(n, ep.): n seeds; the 95% interval covers episodes only.": "episodes" in covers,
            "(n; ep. ± x): the seeds agree by luck; episodes alone leave ± x.": lucky,
            "Provisional: too few seeds to be ranked.": "provisional" in statuses,
            "Variant: options differ from the budget's preset; not ranked.": "variant" in statuses,
            "Bold: a group's best ranked entry, and those that a 5% paired test cannot tell from it.": bold,
            "With two seeds that test can miss a large gap.": weak,
            f"{TRANSDUCTIVE_MARK} Transductive.": any(row.transductive for row in self.rows),
        }
        return [*self.notes, *(meaning for meaning, used in meanings.items() if used)]
