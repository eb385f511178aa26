"""Union supervised learning (Miranda et al., 2022): classify every training class, then keep the features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv import LabelledData, Method, NotApplicable, Options, Run, TrainingData
from fewdiv.contract.options import MAX_IMAGE_SIZE
from fewdiv.toolkit import Count, Rate, Steps, memory_advice
from fewdiv.toolkit.maml.blocks import Patches
from fewdiv.toolkit.maml.network import BODY, Body, Network

from .encoders import Batch, Schedule, require_finite, schedule_of

EPOCHS = 400

Factors = Literal["all", "oracle", "original"]


@dataclass(kw_only=True)
class UslOptions(Options):
    """The defaults are the published settings."""

    image_size: Annotated[int, Field(ge=16, le=MAX_IMAGE_SIZE)] = 84
    width: Count = 32
    factors: Factors = "all"  # whose labels, as in the names of the supervised bounds
    encoder_steps: Steps | None = None  # None is 400 epochs
    encoder_batch: Batch = 128
    encoder_lr: Rate = 0.001


def labels_of(data: TrainingData, factors: Factors) -> tuple[np.ndarray, list[int]]:
    """The chosen factors' values [images, factors], and their numbers of levels."""
    assert isinstance(data, LabelledData)
    choices = {"all": range(len(data.levels)), "oracle": data.test_factors, "original": data.train_factors}
    if not (columns := list(choices[factors])):
        raise NotApplicable(f"the training images have no labels for factors={factors}.")
    return data.factors[:, columns], [data.levels[column] for column in columns]


class UnionClassifier:
    """The four blocks that MAML trains, from the same kind of start, with a linear head for each factor."""

    def __init__(
        self, size: int, width: int, levels: Sequence[int], rate: float, device: torch.device
    ) -> None:
        self.network, self.levels = Network(size, width, sum(levels)), list(levels)
        self.flat = self.network.initial().to(device)
        self.optimizer = torch.optim.Adam([self.flat], rate, fused=True)

    def gradient(self, images: Tensor, labels: Tensor) -> Tensor:
        """Of the mean cross-entropy over images and factors. A label of -1 adds nothing."""
        parameters = self.network.per_task(self.flat, 1)
        body = Body(Patches(images[None]), parameters)
        leaves = [each.detach().requires_grad_() for each in (body.features, *parameters[BODY:])]
        with torch.enable_grad():
            logits = F.linear(*leaves)[0].split(self.levels, 1)
            loss = nn.CrossEntropyLoss(ignore_index=-1, reduction="sum")
            total = torch.stack([loss(*factor) for factor in zip(logits, labels.T, strict=True)]).sum()
            g_features, *g_head = torch.autograd.grad(total / labels.numel(), leaves)
        return self.network.summed([*body.backward(g_features), *g_head], 1)

    def step(self, data: TrainingData, rows: np.ndarray, labels: np.ndarray) -> None:
        answers = torch.from_numpy(labels[rows]).long().to(data.device)
        self.flat.grad = self.gradient(data.images(rows, self.network.image_size), answers)
        self.optimizer.step()


def pretrain(
    run: Run,
    data: TrainingData,
    labels: np.ndarray,
    levels: list[int],
    size: int,
    width: int,
    schedule: Schedule,
) -> Tensor:
    model = UnionClassifier(size, width, levels, schedule.rate, run.device)
    with memory_advice("encoder_batch"):
        for step in run.loop("Pre-training", schedule.steps, flat=model.flat, optimizer=model.optimizer):
            model.step(data, data.batch_indices(step, schedule.batch, run.seed), labels)
    require_finite("USL", model.flat)
    return model.flat


def logistic_scores(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
    """Multinomial logistic regression (L2, C = 1) of each episode's features, [E, S, D] and [E, Q, D]."""
    from sklearn.linear_model import LogisticRegression

    # With two classes scikit-learn fits the difference of the two weight vectors, whose penalty is half.
    model, scores = LogisticRegression(C=2 if labels.max() == 1 else 1, max_iter=1000), []
    for known, classes, asked in zip(support.cpu().double(), labels.cpu(), query.cpu().double(), strict=True):
        scores.append(model.fit(known.numpy(), classes.numpy()).predict_proba(asked.numpy()))
    return torch.from_numpy(np.stack(scores)).to(query.device)


@torch.no_grad()
def transfer_scores(network: Network, flat: Tensor, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
    """Batch norm takes the statistics of the support, and then of the queries, as it does in MAML."""
    parameters = network.per_task(flat, 1)
    known, asked = (
        torch.cat([Body(Patches(episode), parameters).features for episode in images.split(1)])
        for images in (support, query)
    )
    return logistic_scores(known, labels, asked)


class Usl(Method):
    supervised, transductive = True, True
    Options = UslOptions
    presets = {
        "smoke": {"image_size": 16, "encoder_steps": 4, "encoder_batch": 16},
        "quick": {"image_size": 32, "encoder_steps": 2000, "encoder_batch": 64},
    }

    def fit(self, data: TrainingData, run: Run) -> None:
        options, (labels, levels) = self.options, labels_of(data, self.options.factors)
        shape, schedule = (options.image_size, options.width), schedule_of(options, len(data), EPOCHS)
        self.weights = run.stage(pretrain, data.unlabelled(), labels, levels, *shape, schedule)
        self.outputs = sum(levels)

    def predict(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        network = Network(self.options.image_size, self.options.width, self.outputs)
        return transfer_scores(network, self.weights, support, labels, query)
