"""What a study reports: the verdict on USL against MAML by arXiv 2306.13841, a CSV file and a figure."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewdiv.files import write_atomically
from fewdiv.progress import note
from fewdiv.results.statistics import estimate

# Their rule, |d| < 0.01 / s, is a gap of one point.
NEGLIGIBLE_POINTS = 1.0
SMALL_EFFECT_BELOW = 0.35
MEDIUM_EFFECT_BELOW = 0.65
# A colour and a marker for each label of a legend.
STYLES = {"USL": ("#D55E00", "s"), "MAML, 5 steps": ("#0072B2", "o"), "MAML, 10 steps": ("#009E73", "^")}
OTHER_STYLE = ("#444444", "o")


class Report(NamedTuple):
    title: str
    rows: list[dict[str, Any]]
    figure: Figure

    def save(self, out: Path, name: str) -> None:
        """Write NAME.csv and NAME.png."""
        table_path, picture_path = out / f"{name}.csv", out / f"{name}.png"
        write_atomically(table_path, pandas.DataFrame(self.rows).to_csv(index=False, float_format="%.6g"))
        picture = io.BytesIO()
        self.figure.savefig(picture, format="png", dpi=110)
        write_atomically(picture_path, picture.getvalue())
        note(f"Wrote {table_path} and {picture_path}")


def contrast(usl: np.ndarray, maml: np.ndarray) -> dict[str, Any]:
    """A study's columns, from accuracies in percent, [seeds, episodes].

    `gap` is MAML minus USL. `effect_size` has the published sign, USL minus MAML, and is None if neither
    accuracy varies.
    """
    gap = estimate((maml - usl)[:, None], over_seeds=True)
    pooled_deviation = float(np.sqrt((usl.var(ddof=1) + maml.var(ddof=1)) / 2))
    effect_size = -gap.mean / pooled_deviation if pooled_deviation > 0 else None
    return {
        **accuracy_columns("usl", usl),
        **accuracy_columns("maml", maml),
        "gap": gap.mean,
        "gap_ci95": gap.cautious_ci95,
        "covers": gap.covers,
        "effect_size": effect_size,
        "verdict": _verdict(gap.mean, effect_size),
    }


def accuracy_columns(name: str, accuracies: np.ndarray) -> dict[str, Any]:
    """The mean of `accuracies` [seeds, episodes], and half the width of its 95% interval."""
    accuracy = estimate(accuracies[:, None], over_seeds=True)
    return {name: accuracy.mean, f"{name}_ci95": accuracy.cautious_ci95}


def _verdict(gap: float, effect_size: float | None) -> str:
    if abs(gap) < NEGLIGIBLE_POINTS:
        return "no difference"
    winner = "MAML" if gap > 0 else "USL"
    if effect_size is None or abs(effect_size) >= MEDIUM_EFFECT_BELOW:
        return f"{winner} (large)"
    if abs(effect_size) >= SMALL_EFFECT_BELOW:
        return f"{winner} (medium)"
    return f"{winner} (small)"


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
