"""The Gaussian study: true diversity against Task2Vec, and both learners' accuracy against diversity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
import torch
from matplotlib.figure import Figure

from fewdiv import InputError
from fewdiv.cache.seeding import seeded
from fewdiv.diversity.coefficient import coefficient
from fewdiv.diversity.fisher import embed_task
from fewdiv.errors import unknown
from fewdiv.progress import note
from fewdiv.tasks.episodes import check_shape

from ..output import draw, draw_learners, panels
from ..verdict import accuracy, contrast
from .classes import SHOTS, WAYS, Classes, hellinger_diversity
from .learners import body, maml_scores, train_maml, train_usl, usl_scores

MAX_SPREAD = 1e4
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Effort:
    meta_steps: int
    usl_steps: int
    episodes: int
    embedded_tasks: int


EFFORTS = {
    "smoke": Effort(4, 10, 25, 6),
    "quick": Effort(1500, 3000, 1000, 45),
    "paper": Effort(20_000, 20_000, 1000, 500),
}


def study(spreads: Sequence[float], budget: str = "quick", seed: int = 0) -> list[dict[str, Any]]:
    """A row for each spread of the class means and number of adaptation steps."""
    if budget not in EFFORTS:
        raise unknown("budget", budget, EFFORTS)
    check_shape(seed=seed)
    if not spreads or not all(math.isfinite(spread) and 0 <= spread <= MAX_SPREAD for spread in spreads):
        raise InputError(f"Spreads are numbers from 0 to {MAX_SPREAD:,.0f}, as in `--spreads 1,3,10`.")
    setting = {"budget": budget, "seed": seed, "episodes": EFFORTS[budget].episodes}
    return [setting | row for spread in sorted(set(spreads)) for row in _rows(spread, EFFORTS[budget], seed)]


def _rows(spread: float, effort: Effort, seed: int) -> list[dict[str, Any]]:
    note(f"Spread {spread:g}")
    # Every spread scales the same classes, and has the same probe, starts and episodes.
    random = np.random.default_rng(seed)
    training, test = Classes(spread, random), Classes(spread, random)
    with seeded(CPU, seed, "gaussian"):
        episodes, found = test.episodes(effort.episodes), _task2vec(test, effort.embedded_tasks)
        maml, usl = train_maml(training, effort.meta_steps), train_usl(training, effort.usl_steps)
    row = {"spread": spread, "hellinger": hellinger_diversity(spread, seed=seed), "task2vec": found["score"]}
    row |= {"task2vec_ci95": found["ci95"], "floor": found["floor"], "floor_ci95": found["floor_ci95"]}
    row |= accuracy("bayes", episodes.accuracies(test.best_scores(episodes))[None])
    transferred = episodes.accuracies(usl_scores(usl, episodes))[None]
    return [
        row
        | {"adaptation_steps": steps}
        | contrast(transferred, episodes.accuracies(maml_scores(maml, episodes, steps))[None])
        for steps in (5, 10)
    ]


def _task2vec(classes: Classes, tasks: int) -> dict[str, Any]:
    """The probe is the learners' network with random weights."""
    probe, first = body(), classes.episodes(tasks)
    embeddings = []
    for drawn in (first, classes.episodes(tasks // 3, first.classes[: tasks // 3])):
        values, labels = torch.cat([drawn.support, drawn.query], 1), torch.cat([drawn.labels, drawn.answers])
        embeddings.append(torch.stack([embed_task(probe, task, labels) for task in values]).numpy())
    return coefficient(*embeddings)


def title(row: dict[str, Any]) -> str:
    return f"Gaussian classes (synthetic): {WAYS}-way {SHOTS}-shot, {row['budget']} budget"


def plot(rows: list[dict[str, Any]]) -> Figure:
    table = pandas.DataFrame(rows)
    once = table.drop_duplicates("spread")
    figure, (left, right) = panels(2, title(rows[0]))
    draw(left, once.hellinger, once, "task2vec", "two tasks")
    draw(left, once.hellinger, once, "floor", "two draws of one task", linestyle=":", fillstyle="none")
    left.set(ylabel="Task2Vec distance")
    left.legend(frameon=False)
    draw(right, once.hellinger, once, "bayes", "Bayes classifier", linestyle=":", fillstyle="none")
    draw_learners(right, table, "hellinger")
    for axes in (left, right):
        axes.set(xlabel="true diversity (squared Hellinger distance)")
    return figure
