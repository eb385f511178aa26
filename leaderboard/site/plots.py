"""Scatter plots as SVG that takes the page's text colour, so that one drawing serves light and dark."""

import io
import re
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ..tables import Table

_INK, _ACCENT = "#010203", "#040506"  # stand-ins, replaced in the SVG
_MARKERS = {"label-free": "o", "external-data": "s", "supervised": "^", "reported": "D"}
_SHORTEST_SECONDS = 0.01


def scatter_svg(table: Table) -> str:
    assert table.scatter
    x, y, log_x = table.scatter
    inked = "text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": table.title, "font.size": 9}
    with matplotlib.rc_context(style | dict.fromkeys(inked, _INK)):
        figure = Figure(figsize=(4.6, 3.2))
        axes = figure.add_axes((0.14, 0.15, 0.82, 0.8), xscale="log" if log_x else "linear")
        for number, row in enumerate(table.ordered_rows, 1):
            across, up = row.cells[x], row.cells[y]
            if across and up:
                left = max(float(across.value), _SHORTEST_SECONDS if log_x else 0)
                axes.plot(left, float(up.value), _MARKERS[row.track], color=_ACCENT, markersize=5)
                axes.annotate(str(number), (left, float(up.value)), (4, 3), textcoords="offset points")
        axes.set(xlabel=table.columns[x].title, ylabel=f"{table.columns[y].title} (%)")
        axes.margins(0.08)
        axes.spines[["top", "right"]].set_visible(False)
        if log_x:
            low, high = axes.get_xlim()
            axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
        text = io.StringIO()
        nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", transparent=True, metadata=nothing)
    svg = text.getvalue()
    # Matplotlib names its groups alike in every figure, and a page holds several.
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    return svg.replace(_INK, "currentColor").replace(_ACCENT, "var(--accent)")
