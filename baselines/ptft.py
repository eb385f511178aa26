"""Pre-training and fine-tuning: SimCLR (Chen et al., 2020), then a new linear layer for each episode."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv import FeatureMethod, Options, Run, TrainingData, toolkit
from fewdiv.toolkit import Count, Rate, ResNet, Schedule, Steps, Training, Views, train

from .encoders import BatchSize, Trained, frozen, place, published_size, schedule_of

EPOCHS = 10
TEMPERATURE = 0.5
VIEWS = Views(min_area=0.2, jitter=0.8, grey=0.2, blur=0.5)


@dataclass(kw_only=True)
class PtftOptions(Options):
    """The options of `Ptft`, as published. Without `image_size`, faces get 128 px and all else 64."""

    encoder_steps: Steps | None = None  # SimCLR's steps; None is 10 epochs.
    encoder_batch: BatchSize = 1024  # The images of a step, each of which is seen in two views.
    encoder_lr: Rate = 0.05  # Adam's learning rate in SimCLR.
    encoder_width: Count = 64  # The channels of the ResNet's first stage.
    encoder_depths: tuple[Count, ...] = (2, 2, 2, 2)  # The blocks in each stage of the ResNet.
    head_steps: Steps = 5  # Adam's steps on each episode's linear layer.
    head_lr: Rate = 0.05  # The learning rate of those steps.


def contrastive_loss(projections: Tensor) -> Tensor:
    """NT-Xent, of the first views of a batch followed by its second views."""
    units = F.normalize(projections)
    logits = (units @ units.T / TEMPERATURE).fill_diagonal_(-torch.inf)
    other_view = torch.arange(len(units), device=units.device).roll(len(units) // 2)
    return F.cross_entropy(logits, other_view)


def train_simclr(
    run: Run, data: TrainingData, size: int, width: int, depths: tuple[int, ...], schedule: Schedule
) -> Trained:
    """A stage: train a new encoder by SimCLR."""
    # Batch norm and the loss need the whole batch, which at 128 px would fill a 16 GB card in float32.
    encoder = ResNet(width, depths, small_images=size < 64, recompute_stem=size > 64)
    length = encoder.length
    model = nn.Sequential(encoder, nn.Linear(length, length), nn.ReLU(), nn.Linear(length, 4 * length))
    place(model, run.device)

    def two_views(step: int) -> Tensor:
        images = data.batch(step, schedule.batch, seed=run.seed)
        return VIEWS(torch.cat([images, images]), size)

    def loss(views: Tensor) -> Tensor:
        with toolkit.mixed_precision(run.device):
            projections = model(views)
        return contrastive_loss(projections.float())

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    train(run, Training("Training SimCLR", model, optimizer, schedule, two_views, loss))
    return frozen(encoder, run.device)


def new_layers(seed: int, labels: Tensor, length: int) -> Tensor:
    """Draw a new `nn.Linear` for each episode, as [episodes, ways, length + 1] with the bias last.

    The order of an episode's labels seeds its draw, so that predictions repeat. One draw for all would not
    do: a few steps do not undo it, and it would tilt every episode towards the same class.
    """
    ways = int(labels.max()) + 1
    shape = ways, length + 1
    bound = length**-0.5
    draws = [np.random.default_rng([seed, *order]).uniform(-bound, bound, shape) for order in labels.tolist()]
    return torch.from_numpy(np.stack(draws))


class Ptft(FeatureMethod):
    """Pre-training and fine-tuning (Cui et al., 2025, arXiv 2503.09679).

    A ResNet is trained by SimCLR (Chen et al., 2020, arXiv 2002.05709) and frozen. Each episode then gets a
    new linear layer on its features, and a few steps of Adam.
    """

    Options = PtftOptions
    _small = {"encoder_width": 16, "encoder_depths": (1, 1, 1), "encoder_lr": 0.001}
    presets = {
        "smoke": {**_small, "image_size": 16, "encoder_steps": 4, "encoder_batch": 16},
        "quick": {**_small, "image_size": 32, "encoder_steps": 800, "encoder_batch": 64},
    }

    def fit(self, data: TrainingData, run: Run) -> None:
        options = self.options
        self.seed = run.seed
        self.size = options.image_size or published_size(data)
        shape = self.size, options.encoder_width, options.encoder_depths
        schedule = schedule_of(options, len(data), EPOCHS)
        self.network, self.precision = run.stage(train_simclr, data, *shape, schedule)

    def embed(self, images: Tensor) -> Tensor:
        return self.network(toolkit.resize(images, self.size))

    @torch.enable_grad()
    def classify(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        layers = new_layers(self.seed, labels, support.shape[-1]).to(support).requires_grad_()
        # A last feature of 1 meets the bias.
        support = F.pad(support, (0, 1), value=1)
        query = F.pad(query, (0, 1), value=1)
        # Adam treats each number by itself, so one optimiser serves all the episodes.
        optimizer = torch.optim.Adam([layers], self.options.head_lr)
        for _ in range(self.options.head_steps):
            optimizer.zero_grad()
            losses = F.cross_entropy(layers @ support.mT, labels.long(), reduction="none")
            losses.mean(1).sum().backward()
            optimizer.step()
        return query @ layers.detach().mT
