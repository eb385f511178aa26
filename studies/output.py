"""What a study leaves behind: a CSV file and a figure."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewdiv.files import write_atomically

STYLES = {"USL": ("#D55E00", "s"), "MAML, 5 steps": ("#0072B2", "o"), "MAML, 10 steps": ("#009E73", "^")}


def panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(1 + 4 * count, 3.6), layout="constrained")
    figure.suptitle(title, fontsize=10, parse_math=False)
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def draw(
    axes: Axes, x: pandas.Series, table: pandas.DataFrame, column: str, label: str, **style: Any
) -> None:
    """A column against `x`, with its 95% intervals."""
    colour, marker = STYLES.get(label, ("#444444", "o"))
    margins = table.get(f"{column}_ci95")
    axes.errorbar(x, table[column], margins, label=label, color=colour, marker=marker, capsize=2, **style)


def draw_learners(axes: Axes, table: pandas.DataFrame, x: str) -> None:
    """Accuracy against a column. `table` has a row for each `x` and number of adaptation steps."""
    once = table.drop_duplicates(x)
    draw(axes, once[x], once, "usl", "USL")
    for steps, rows in table.groupby("adaptation_steps"):
        draw(axes, rows[x], rows, "maml", f"MAML, {steps} steps")
    axes.set(ylabel="accuracy (%)")
    axes.legend(frameon=False)


def save(out: Path, name: str, rows: Sequence[dict[str, Any]], figure: Figure) -> list[Path]:
    paths, picture = [out / f"{name}.csv", out / f"{name}.png"], io.BytesIO()
    write_atomically(paths[0], pandas.DataFrame(rows).to_csv(index=False, float_format="%.6g"))
    figure.savefig(picture, format="png", dpi=110)
    write_atomically(paths[1], picture.getvalue())
    return paths
