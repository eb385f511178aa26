"""Tables as every view makes them and every format shows them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fewdiv.results.statistics import Estimate

from .correlation import Correlation
from .entries import Entry
from .grouping import grouped
from .settings import Setting

TRACKS = {
    "label-free": "Label-free",
    "external-data": "With external data",
    "supervised": "Supervised bounds",
    "reported": "Reported",
    "suites": "Suites",
}
TRANSDUCTIVE_MARK = "†"
ELSEWHERE_MARK = "‡"


@dataclass(frozen=True)
class Cell:
    value: float | str
    margin: float | None = None
    covers: str | None = None  # what the margin is
    seeds: int | None = None
    status: str | None = None
    bold: bool = False
    digits: int = 1
    margin_episodes: float | None = None  # the margin over episodes only

    @classmethod
    def of(cls, estimate: Estimate, status: str | None = None) -> "Cell":
        return cls(
            value=estimate.mean,
            margin=estimate.ci95,
            covers=estimate.covers,
            seeds=estimate.seeds,
            status=status,
            margin_episodes=estimate.ci95_episodes,
        )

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
    def fitted_elsewhere(self) -> bool:
        return self.entry is not None and self.entry.fitted_elsewhere

    @property
    def revision(self) -> int | None:
        return self.entry.first.revision if self.entry else None

    @property
    def marks(self) -> str:
        """What follows the label."""
        marks = ""
        if self.transductive:
            marks += f" {TRANSDUCTIVE_MARK}"
        if self.fitted_elsewhere:
            marks += f" {ELSEWHERE_MARK}"
        if self.status in ("provisional", "variant"):
            marks += f" ({self.status})"
        return marks


class Column(NamedTuple):
    title: str
    facts: Mapping[str, Any] = {}  # the fields of `Setting` that hold for the whole column

    @classmethod
    def of(cls, title: str, *settings: Setting) -> "Column":
        facts = {}
        for name, value in settings[0]._asdict().items():
            if all(getattr(setting, name) == value for setting in settings):
                facts[name] = value
        return cls(title, facts)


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
        return self.with_rank("Rank", [self.subject, *(column.title for column in self.columns)])

    def with_rank(self, rank: object, line: list) -> list:
        """A line of the table, after `rank` if the table has a column of ranks."""
        return [str(rank or ""), *line] if self.has_ranks else line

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
        lucky = any(cell.narrow_by_luck for cell in cells)
        bold = any(cell.bold for cell in cells)
        weak = any(cell.bold and cell.seeds == 2 for cell in cells)
        elsewhere = any(row.fitted_elsewhere for row in self.rows)
        meanings = {
            "(n): n seeds; the 95% interval covers training and episodes.": "seeds and episodes" in covers,
            "(n, ep.): n seeds; the 95% interval covers episodes only.": "episodes" in covers,
            "(n; ep. ± x): the seeds agree by luck; episodes alone leave ± x.": lucky,
            "Provisional: too few seeds to be ranked.": "provisional" in statuses,
            "Variant: options differ from the budget's preset; not ranked.": "variant" in statuses,
            "Bold: a group's best ranked entry, and those that a 5% paired test cannot tell from it.": bold,
            "With two seeds that test can miss a large gap.": weak,
            f"{TRANSDUCTIVE_MARK} Transductive.": any(row.transductive for row in self.rows),
            f"{ELSEWHERE_MARK} Fitted outside fewdiv, which cannot see what it trained on.": elsewhere,
        }
        return [*self.notes, *(meaning for meaning, used in meanings.items() if used)]
