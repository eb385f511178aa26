"""USL and MAML for a fair comparison: one network, optimiser, set of labels and rule for stopping."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fewdiv import InputError, Method, Options, Run, RunError, TrainingData, attribute_partitions
from fewdiv.baselines.encoders import Batch
from fewdiv.baselines.usl import Factors, UnionClassifier, labels_of, transfer_scores
from fewdiv.contract.options import MAX_IMAGE_SIZE
from fewdiv.counter import permutation
from fewdiv.devices.graphs import Graphed
from fewdiv.devices.transfer import to_device
from fewdiv.tasks.episodes import EpisodeKey, draw_episodes
from fewdiv.tasks.partitions import Partitions
from fewdiv.toolkit import AdaptationOptions, Count, Learner, Rate, memory_advice
from fewdiv.toolkit.maml.network import Network

SHOTS, QUERIES, INNER_STEPS = 5, 5, 5
HELD_OUT_SHARE = 0.2
EPISODES_AT_ONCE = 20

Predict = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(kw_only=True)
class FairOptions(Options):
    """The defaults are Miranda et al.'s, but the validation score decides the length."""

    image_size: Annotated[int, Field(ge=16, le=MAX_IMAGE_SIZE)] = 84
    width: Count = 32
    factors: Factors = "all"
    lr: Rate = 0.001  # Adam's, for both
    inner_lr: Rate = 0.1
    meta_batch: Count = 8
    batch: Batch = 128
    check_every: Count = 1000  # meta-steps
    usl_steps_per_meta_step: Count = 2  # USL's steps are cheaper, and its checks are as much further apart
    check_episodes: Count = 500
    patience: Count = 10  # training stops after this many checks without a new best
    max_checks: Count = 100


class Tasks:
    """The training images, less those held out for validation: whole classes if there is one factor."""

    def __init__(self, run: Run, data: TrainingData, labels: np.ndarray, levels: list[int]) -> None:
        self.data, self.ways, self.seed = data, run.ways, run.seed
        if len(levels) == 1:
            classes = np.unique(labels[labels >= 0])
            if len(classes) < 2 * self.ways:
                raise InputError(
                    f"With one factor the study validates on unseen classes, so {self.ways}-way tasks need "
                    f"{2 * self.ways} training classes, and there are {len(classes)}. Add more classes."
                )
            count = max(self.ways, int(HELD_OUT_SHARE * len(classes)))
            held = np.isin(labels[:, 0], classes[permutation(len(classes), "held out")[:count]])
        else:
            held = np.arange(len(data)) < HELD_OUT_SHARE * len(data)  # the order is random already
        self.rows = np.flatnonzero(~held)
        self.training, self.validation = (
            attribute_partitions(
                np.where(side[:, None], labels, -1), SHOTS + QUERIES, ways=self.ways, levels=levels
            )
            for side in (~held, held)
        )
        if not (self.training and self.validation):
            raise InputError(
                f"The study holds out a fifth of the training data, and needs {self.ways}-way tasks with "
                f"{SHOTS + QUERIES} images a class on both sides. Use more data, or lower --ways."
            )

    def episodes(self, partitions: Partitions, indices: range, size: int) -> tuple[Tensor, ...]:
        """Support, its labels, queries and theirs."""
        key = EpisodeKey("transfer study", 1, "train", self.ways, SHOTS, QUERIES, self.seed)
        drawn, device = draw_episodes(partitions, key, indices), self.data.device
        support, query = (self.data.images(rows, size) for rows in (drawn.support, drawn.query))
        return support, to_device(drawn.support_labels, device), query, to_device(drawn.query_labels, device)

    def score(self, predict: Predict, options: FairOptions) -> float:
        """Percent, on the same validation episodes at every check and for both learners."""
        every, correct = range(options.check_episodes), []
        for start in every[::EPISODES_AT_ONCE]:
            part = every[start : start + EPISODES_AT_ONCE]
            *episode, answers = self.episodes(self.validation, part, options.image_size)
            correct.append(predict(*episode).argmax(-1) == answers)
        return 100 * float(torch.cat(correct).double().mean())


def train_to_plateau(
    run: Run,
    name: str,
    flat: Tensor,
    optimizer: torch.optim.Optimizer,
    step: Callable[[int], None],
    score: Callable[[], float],
    every: int,
    options: FairOptions,
) -> dict[str, Any]:
    """The best `weights`, the `steps` that gave them, each check's score, and whether they levelled."""
    best, scores = flat.clone(), list[float]()
    for index in run.loop(
        name, every * options.max_checks, flat=flat, optimizer=optimizer, best=best, scores=scores
    ):
        step(index)
        if (index + 1) % every:
            continue
        if not flat.isfinite().all():
            raise RunError(f"{name} diverged: the weights hold NaN. Lower lr or inner_lr with --set.")
        scores.append(score())
        if np.argmax(scores) == len(scores) - 1:
            best.copy_(flat)
        if _has_levelled(scores, options.patience):
            break
    steps, converged = every * (int(np.argmax(scores)) + 1), _has_levelled(scores, options.patience)
    return {"weights": best, "steps": steps, "scores": scores, "converged": converged}


def _has_levelled(scores: list[float], patience: int) -> bool:
    return len(scores) - 1 - int(np.argmax(scores)) >= patience


def _learner(options: FairOptions, ways: int, steps: int) -> Learner:
    size, width, rate = options.image_size, options.width, options.inner_lr
    return Learner(AdaptationOptions(image_size=size, width=width, inner_steps=steps, inner_lr=rate), ways)


def converge_maml(
    run: Run, data: TrainingData, labels: np.ndarray, levels: list[int], options: FairOptions
) -> dict[str, Any]:
    tasks, learner = Tasks(run, data, labels, levels), _learner(options, run.ways, INNER_STEPS)
    flat = learner.network.initial().to(run.device)
    optimizer, meta_gradient = (
        torch.optim.Adam([flat], options.lr, fused=True),
        Graphed(learner.meta_gradient),
    )

    def step(index: int) -> None:
        batch = range(index * options.meta_batch, (index + 1) * options.meta_batch)
        flat.grad = meta_gradient(flat, *tasks.episodes(tasks.training, batch, options.image_size))
        optimizer.step()

    def score() -> float:
        return tasks.score(lambda *episode: learner.predict(flat, *episode), options)

    with memory_advice("meta_batch", "image_size"):
        return train_to_plateau(run, "MAML", flat, optimizer, step, score, options.check_every, options)


def converge_usl(
    run: Run, data: TrainingData, labels: np.ndarray, levels: list[int], options: FairOptions
) -> dict[str, Any]:
    tasks = Tasks(run, data, labels, levels)
    model = UnionClassifier(options.image_size, options.width, levels, options.lr, run.device)

    def step(_: int) -> None:
        model.step(data, np.random.choice(tasks.rows, options.batch), labels)

    def score() -> float:
        return tasks.score(lambda *episode: transfer_scores(model.network, model.flat, *episode), options)

    every = options.check_every * options.usl_steps_per_meta_step
    with memory_advice("batch", "image_size"):
        return train_to_plateau(run, "USL", model.flat, model.optimizer, step, score, every, options)


class Converged(Method):
    supervised, transductive = True, True
    Options = FairOptions
    presets = {
        "smoke": {"image_size": 16, "meta_batch": 2, "batch": 16}
        | {"check_every": 2, "check_episodes": 4, "patience": 1, "max_checks": 2},
        "quick": {"image_size": 32, "lr": 0.003, "meta_batch": 2, "batch": 64}
        | {"check_every": 100, "check_episodes": 150, "patience": 3, "max_checks": 40},
    }

    def train(self, stage: Callable[..., dict[str, Any]], data: TrainingData, run: Run) -> None:
        labels, levels = labels_of(data, self.options.factors)
        self.training = run.stage(stage, data.unlabelled(), labels, levels, self.options)
        self.ways, self.outputs = run.ways, sum(levels)


class ConvergedUsl(Converged):
    def fit(self, data: TrainingData, run: Run) -> None:
        self.train(converge_usl, data, run)

    def predict(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        network = Network(self.options.image_size, self.options.width, self.outputs)
        return transfer_scores(network, self.training["weights"], support, labels, query)


class ConvergedMaml5(Converged):
    test_steps = 5

    def fit(self, data: TrainingData, run: Run) -> None:
        self.train(converge_maml, data, run)

    def predict(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        learner = _learner(self.options, self.ways, self.test_steps)
        return learner.predict(self.training["weights"], support, labels, query)


class ConvergedMaml10(ConvergedMaml5):
    """The same fit, adapted for longer."""

    test_steps = 10
