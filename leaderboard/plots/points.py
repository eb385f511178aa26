"""A scatter plot's geometry, which `scatter.py` draws for a paper and `plot.jinja` for the site."""

from typing import NamedTuple

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator

from ..views.tables import Row, Table
from .labels import Place, place_names

# Shapes as well as colours, so that the tracks differ in grey too.
MARKERS = {
    "label-free": ("o", "#3a9ad9"),
    "external-data": ("s", "#e69f00"),
    "supervised": ("^", "#009e73"),
    "reported": ("D", "#cc79a7"),
}
RING_COLOUR = "#d55e00"  # around the user's own points
Y_LABEL = "Accuracy (%)"
_MOST_NAMES = 30  # more cannot be read
_SHORTEST_SECONDS = 0.01

SITE_FONT_SIZE = 12
# For each screen, the width and height of the frame within the axes, and the most letters of a name.
_SCREENS = {"wide": ((830, 420), 48), "narrow": ((280, 340), 20)}


class Axis(NamedTuple):
    low: float
    high: float
    is_log: bool = False

    @classmethod
    def around(cls, values: np.ndarray, margin: float, is_log: bool = False) -> "Axis":
        scaled = np.log10(values) if is_log else values
        room = margin * (np.ptp(scaled) or max(abs(scaled[0]), 1))
        ends = np.array([scaled.min() - room, scaled.max() + room])
        low, high = 10**ends if is_log else ends
        return cls(low, high, is_log)

    def share(self, values: np.ndarray) -> np.ndarray:
        """How far along the axis each value lies, from 0 to 1."""
        if self.is_log:
            return np.log(values / self.low) / np.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)

    def ticks(self, highest: float = np.inf) -> np.ndarray:
        """Round values along the axis, none of them negative or above the `highest` that is possible."""
        if self.is_log and self.high > 4 * self.low:
            locator = LogLocator(subs=(1,) if self.high > 300 * self.low else (1, 2, 5), numticks=20)
            ticks = locator.tick_values(self.low, self.high)
        else:
            ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
        return np.array([tick for tick in ticks if max(self.low, 0) <= tick <= min(self.high, highest)])


class Points:
    """A table's rows as points between two axes."""

    def __init__(self, table: Table) -> None:
        assert table.scatter
        self.table = table
        self.rows = plotted_rows(table)
        pairs = [(row.cells[table.scatter.x], row.cells[table.scatter.y]) for row in self.rows]
        self.values = np.array([(x.value, y.value) for x, y in pairs if x and y], float)
        if table.scatter.log_x:
            self.values[:, 0] = np.maximum(self.values[:, 0], _SHORTEST_SECONDS)
        self.x = Axis.around(self.values[:, 0], 0.18, table.scatter.log_x)
        self.y = Axis.around(self.values[:, 1], 0.12)

    def positions(self, frame: tuple[float, float]) -> np.ndarray:
        """Where the points lie in a frame of (width, height), from its lower left corner."""
        return np.stack([self.x.share(self.values[:, 0]), self.y.share(self.values[:, 1])], axis=1) * frame

    def names(self, longest: int) -> dict[int, str]:
        """The names worth writing, by the points' places: the user's own first, then the most accurate."""
        order = sorted(range(len(self.rows)), key=lambda at: (not self.rows[at].is_own, -self.values[at, 1]))
        return {at: _shortened(self.table.title_of(self.rows[at]), longest) for at in order[:_MOST_NAMES]}


def plotted_rows(table: Table) -> list[Row]:
    """The rows that have both coordinates; none if the table has no plot."""
    if table.scatter is None:
        return []
    return [row for row in table.ordered_rows if row.cells[table.scatter.x] and row.cells[table.scatter.y]]


def _shortened(name: str, longest: int) -> str:
    if len(name) <= longest:
        return name
    # Variants differ at the end of their names.
    half = longest // 2
    return f"{name[:half]}…{name[-half:]}"


class Dot(NamedTuple):
    """A row's point. Like all places here it is in pixels, from the frame's upper left corner."""

    row: Row
    x: float
    y: float
    name: str
    place: Place | None  # of its name, if there is room


class Drawing(NamedTuple):
    screen: str
    width: int
    height: int
    x_ticks: dict[float, float]  # each value's place
    y_ticks: dict[float, float]
    dots: list[Dot]


def drawings(table: Table) -> list[Drawing]:
    points = Points(table)
    across, up = points.x.ticks(), points.y.ticks(highest=100)
    found = []
    for screen, (frame, longest) in _SCREENS.items():
        width, height = frame
        positions = points.positions(frame) * (1, -1) + (0, height)
        names = points.names(longest)
        places = place_names(positions, names, frame, SITE_FONT_SIZE)
        dots = [
            Dot(row, x, y, names.get(index, ""), places.get(index))
            for index, (row, (x, y)) in enumerate(zip(points.rows, positions, strict=True))
        ]
        x_ticks = dict(zip(across, width * points.x.share(across), strict=True))
        y_ticks = dict(zip(up, height * (1 - points.y.share(up)), strict=True))
        found.append(Drawing(screen, width, height, x_ticks, y_ticks, dots))
    return found
