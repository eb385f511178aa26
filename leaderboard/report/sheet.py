"""A sheet of the worst episodes: a row for each class, with its true rule, its support and its queries."""

import textwrap
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fewdiv.data.store import Store
from fewdiv.results.result import UNANSWERED
from fewdiv.tasks.episodes import Episodes
from fewdiv.tasks.task import terms

from .episodes import WorstEpisode
from .report import Report

MAX_CLASSES, MAX_IMAGES = 5, 10
RIGHT, WRONG = "#0072b2", "#d55e00"
# Lengths are in cells: an image and the gap beside it.
CELL_INCHES, IMAGE, RULE_WIDTH, GAP = 0.8, 0.92, 3.3, 0.5
TITLE_HEIGHT, HEADING_HEIGHT, ROW_HEIGHT = 0.8, 0.55, 1.55
RULE_LETTERS, CAPTION_LETTERS = 34, 14


class Picture(NamedTuple):
    row: int  # of the data set
    caption: str
    frame: str | None = None  # its colour


class ClassRow(NamedTuple):
    rule: str
    support: list[Picture]
    queries: list[Picture]


def class_rows(worst: WorstEpisode, episodes: Episodes) -> list[ClassRow]:
    """What the sheet shows of an episode. Of many classes or queries, those with mistakes are kept."""
    index = worst.number
    mistaken = worst.predicted != worst.query_labels
    mistakes = np.bincount(worst.query_labels[mistaken], minlength=episodes.key.ways)
    shown_labels = np.sort(np.argsort(-mistakes, kind="stable")[:MAX_CLASSES])

    rows = []
    for label in shown_labels:
        support_rows = episodes.support[index][episodes.support_labels[index] == label]
        support = [Picture(row, _true_levels(episodes, index, row)) for row in support_rows[:MAX_IMAGES]]
        support.sort(key=lambda cell: cell.caption)
        places = sorted(np.flatnonzero(worst.query_labels == label), key=lambda place: not mistaken[place])
        queries = []
        for place in places[:MAX_IMAGES]:
            row = episodes.query[index, place]
            predicted = worst.predicted[place]
            answer = "no answer" if predicted == UNANSWERED else f"predicted {predicted}"
            caption = f"{_true_levels(episodes, index, row)}\n{answer}"
            queries.append(Picture(row, caption, WRONG if mistaken[place] else RIGHT))
        rows.append(ClassRow(f"Class {label}\n{_rule(episodes, index, label)}", support, queries))
    return rows


def _rule(episodes: Episodes, index: int, label: int) -> str:
    """The combinations of levels that a class's support has, each starting a line."""
    factors = episodes.task_factors(index)
    rules = [" and ".join(terms(factors, each)) for each in episodes.combinations(index, label)]
    return ", or\n".join(textwrap.fill(rule, RULE_LETTERS, max_lines=3, placeholder=" …") for rule in rules)


def _true_levels(episodes: Episodes, index: int, row: int) -> str:
    factors = episodes.task_factors(index)
    (levels,) = episodes.levels_of(np.array([row]), factors)
    names = [factor.levels[level] for factor, level in zip(factors, levels, strict=True)]
    return "\n".join(name[: CAPTION_LETTERS - 1] + "…" if name[CAPTION_LETTERS:] else name for name in names)


def episode_sheet(report: Report, store: Store) -> Figure:
    shown = [(worst, class_rows(worst, worst.episodes)) for worst in report.worst if worst.episodes]
    every_row = [row for _, rows in shown for row in rows]
    queries_left = RULE_WIDTH + max(len(row.support) for row in every_row) + GAP
    width = queries_left + max(5, *(len(row.queries) for row in every_row))
    height = TITLE_HEIGHT + len(shown) * HEADING_HEIGHT + len(every_row) * ROW_HEIGHT

    figure = Figure(figsize=(width * CELL_INCHES, height * CELL_INCHES))
    axes = figure.add_axes((0, 0, 1, 1), autoscale_on=False, xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    title = f"The worst episodes of {report.method} on {report.suite} ({report.conditions})"
    axes.text(0, 0.25, title, fontsize=12)
    axes.text(RULE_WIDTH, TITLE_HEIGHT - 0.1, "Support")
    axes.text(queries_left, TITLE_HEIGHT - 0.1, "Queries of that class; mistakes have a thick orange frame")

    top = TITLE_HEIGHT
    for worst, rows in shown:
        axes.axhline(top, color="lightgrey", linewidth=1)
        heading = f"Seed {worst.result.seed}, episode {worst.number}: {worst.accuracy:.0f}% correct"
        axes.text(0, top + 0.35, heading, fontweight="bold")
        top += HEADING_HEIGHT
        for row in rows:
            axes.text(0, top, row.rule, va="top", fontsize=9)
            _draw_cells(axes, store, row.support, RULE_WIDTH, top)
            _draw_cells(axes, store, row.queries, queries_left, top)
            top += ROW_HEIGHT
    return figure


def _draw_cells(axes: Axes, store: Store, cells: list[Picture], left: float, top: float) -> None:
    images = store.images(np.array([cell.row for cell in cells], np.int64))
    for place, (cell, image) in enumerate(zip(cells, images, strict=True)):
        x = left + place
        axes.imshow(image, extent=(x, x + IMAGE, top + IMAGE, top))
        axes.text(x + IMAGE / 2, top + IMAGE + 0.06, cell.caption, ha="center", va="top", fontsize=6.5)
        if cell.frame:
            thickness = 3 if cell.frame == WRONG else 1
            axes.add_patch(
                Rectangle((x, top), IMAGE, IMAGE, fill=False, color=cell.frame, linewidth=thickness)
            )
