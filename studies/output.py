"""What a study leaves behind: a CSV file and a figure."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewdiv.files import write_atomically

# A colour and a marker for each label of a legend.
STYLES = {"USL": ("#D55E00", "s"), "MAML, 5 steps": ("#0072B2", "o"), "MAML, 10 steps": ("#009E73", "^")}
OTHER_STYLE = ("#444444", "o")


def panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    """A figure with `count` empty panels side by side."""
    figure = Figure(figsize=(1 + 4 * count, 3.6), layout="constrained")
    figure.suptitle(title, fontsize=10, parse_math=False)
    row = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row


def draw(axes: Axes, table: pandas.DataFrame, x: str, y: str, label: str, **style: Any) -> None:
    """Plot the column `y` against the column `x`, with its 95% intervals."""
    colour, marker = STYLES.get(label, OTHER_STYLE)
    margins = table.get(f"{y}_ci95")
    axes.errorbar(table[x], table[y], margins, label=label, color=colour, marker=marker, capsize=2, **style)


def draw_learners(axes: Axes, table: pandas.DataFrame, x: str) -> None:
    """Plot accuracy against the column `x`. `table` has a row for each `x` and number of adaptation steps."""
    draw(axes, table.drop_duplicates(x), x, "usl", "USL")
    for steps, rows in table.groupby("adaptation_steps"):
        draw(axes, rows, x, "maml", f"MAML, {steps} steps")
    axes.set(ylabel="accuracy (%)")
    axes.legend(frameon=False)


def save(out: Path, name: str, rows: Sequence[dict[str, Any]], figure: Figure) -> tuple[Path, Path]:
    """Write NAME.csv and NAME.png, and return their paths."""
    table_path = out / f"{name}.csv"
    write_atomically(table_path, pandas.DataFrame(rows).to_csv(index=False, float_format="%.6g"))

    picture_path = out / f"{name}.png"
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    write_atomically(picture_path, picture.getvalue())
    return table_path, picture_path
