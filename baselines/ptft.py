"""Pre-training and fine-tuning: SimCLR (Chen et al., 2020), then a new linear layer for each episode."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv import FeatureMethod, Options, Run, TrainingData
from fewdiv.toolkit import Count, Rate, ResNet, Steps, Views, mixed_precision, resize

from .encoders import Batch, NetworkMethod, Schedule, minimise, placed, published_size, schedule_of

EPOCHS, TEMPERATURE = 10, 0.5
VIEWS = Views(min_area=0.2, jitter=0.8, grey=0.2, blur=0.5)


@dataclass(kw_only=True)
class PtftOptions(Options):
    """The defaults are the published settings. Without `image_size`, faces get 128 px and all else 64."""

    encoder_steps: Steps | None = None  # None is 10 epochs
    encoder_batch: Batch = 1024
    encoder_lr: Rate = 0.05
    encoder_width: Count = 64
    encoder_depths: tuple[Count, ...] = (2, 2, 2, 2)
    head_steps: Steps = 5
    head_lr: Rate = 0.05


def backbone(size: int, width: int, depths: tuple[int, ...]) -> ResNet:
    return ResNet(width, depths, small_images=size < 64)


def contrastive_loss(projections: Tensor) -> Tensor:
    """NT-Xent, of the first views of a batch followed by its second views."""
    units, count = F.normalize(projections), len(projections)
    logits = (units @ units.T / TEMPERATURE).fill_diagonal_(-torch.inf)
    return F.cross_entropy(logits, torch.arange(count, device=units.device).roll(count // 2))


def train_simclr(
    run: Run, data: TrainingData, size: int, width: int, depths: tuple[int, ...], schedule: Schedule
) -> dict[str, Tensor]:
    encoder = backbone(size, width, depths)
    length = encoder.length
    model = nn.Sequential(encoder, nn.Linear(length, length), nn.ReLU(), nn.Linear(length, 4 * length))
    placed(model, run.device)

    def loss(step: int) -> Tensor:
        images = data.batch(step, schedule.batch, seed=run.seed)
        views = VIEWS(torch.cat([images, images]), size)
        with mixed_precision(run.device):
            projections = model(views)
        return contrastive_loss(projections.float())

    minimise(run, "SimCLR", schedule, loss, model, torch.optim.Adam(model.parameters(), fused=True))
    return encoder.state_dict()


def new_layers(seed: int, labels: Tensor, length: int) -> Tensor:
    """For each episode the weights, and last the bias, of a new `nn.Linear`: [episodes, ways, length + 1].

    The order of an episode's labels seeds its draw, so that predictions repeat. One draw for all would not
    do: a few steps do not undo it, and it would tilt every episode towards the same class.
    """
    shape, bound = (int(labels.max()) + 1, length + 1), length**-0.5
    draws = [np.random.default_rng([seed, *order]).uniform(-bound, bound, shape) for order in labels.tolist()]
    return torch.from_numpy(np.stack(draws))


class Ptft(NetworkMethod, FeatureMethod):
    Options = PtftOptions
    _small = {"encoder_width": 16, "encoder_depths": (1, 1, 1), "encoder_lr": 0.001}
    presets = {
        "smoke": {**_small, "image_size": 16, "encoder_steps": 4, "encoder_batch": 16},
        "quick": {**_small, "image_size": 32, "encoder_steps": 800, "encoder_batch": 64},
    }

    def fit(self, data: TrainingData, run: Run) -> None:
        options, size = self.options, self.options.image_size or published_size(data)
        shape = size, options.encoder_width, options.encoder_depths
        weights = run.stage(train_simclr, data, *shape, schedule_of(options, len(data), EPOCHS))
        self.load_state_dict({"size": size, "weights": weights, "seed": run.seed})

    def build(self) -> ResNet:
        return backbone(self.state["size"], self.options.encoder_width, self.options.encoder_depths)

    def embed(self, images: Tensor) -> Tensor:
        return self.network(resize(images, self.state["size"]))

    @torch.enable_grad()
    def classify(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        layers = new_layers(self.state["seed"], labels, support.shape[-1]).to(support).requires_grad_()
        support, query = F.pad(support, (0, 1), value=1), F.pad(query, (0, 1), value=1)
        # Adam treats each number by itself, so one optimiser serves all the episodes.
        optimizer = torch.optim.Adam([layers], self.options.head_lr)
        for _ in range(self.options.head_steps):
            optimizer.zero_grad()
            losses = F.cross_entropy(layers @ support.mT, labels.long(), reduction="none")
            losses.mean(1).sum().backward()
            optimizer.step()
        return query @ layers.detach().mT
