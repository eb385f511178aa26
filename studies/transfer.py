"""The transfer study: USL against MAML on one suite, at several sizes of the network."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas
from matplotlib.figure import Figure

from fewdiv import InputError
from fewdiv.tasks.suites import get_suite
from fewdiv.toolkit.maml.network import BODY, Network

from .duel import plan_duel, run_duel
from .output import draw_learners, panels


def study(
    suite: str, widths: Sequence[int], out: Path, options: Mapping[str, Any], jobs: int = 1, **how: Any
) -> list[dict[str, Any]]:
    """`how` has the arguments of `fewdiv.evaluate`."""
    if "width" in options:
        raise InputError("The study sets the option 'width' itself. Use --widths.")
    plans = [plan_duel(get_suite(suite), out, {**options, "width": width}, **how) for width in sorted(widths)]
    return [row | {"parameters": _parameters(row["width"])} for plan in plans for row in run_duel(plan, jobs)]


def _parameters(width: int) -> int:
    """Of the four blocks, which both learners keep. They are the same at every image size."""
    network = Network(image_size=16, width=width, ways=2)
    return sum(part.numel() for part in network.split(network.initial())[:BODY])


def title(row: dict[str, Any]) -> str:
    marks = " (partial data)" * row["partial"] + f", {row['split']} split" * (row["split"] != "test")
    return f"{row['suite']}{marks}: {row['ways']}-way {row['shots']}-shot, {row['budget']} budget"


def plot(rows: list[dict[str, Any]]) -> Figure:
    table = pandas.DataFrame(rows)
    figure, (axes,) = panels(1, title(rows[0]))
    draw_learners(axes, table, "parameters")
    sizes = table.drop_duplicates("width")
    axes.set(xscale="log", xlabel="parameters (width)")
    axes.set_xticks(sizes.parameters, [f"{row.parameters:,}\n({row.width})" for row in sizes.itertuples()])
    axes.minorticks_off()
    return figure
