"""PsCo (Jang et al., 2023): contrastive learning on few-shot tasks built from a momentum queue."""

import copy
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv import FeatureMethod, Options, Run, TrainingData, toolkit
from fewdiv.toolkit import MAX_IMAGE_SIZE, Count, Rate, Schedule, Steps, Training, Views, train

from .encoders import BatchSize, Standardise, Trained, conv_blocks, frozen, place, published_size, schedule_of

EPOCHS = 100
BLOCKS = 4
PSEUDO_SHOTS = 5
MOMENTUM = 0.99
MOCO_TEMPERATURE = 0.2
SINKHORN_TEMPERATURE = 0.05
SINKHORN_ROUNDS = 3
VIEWS = {
    "curated": Views(min_area=0.4),
    "faces": Views(min_area=0.2, jitter=0.8, grey=0.2, blur=0.5),
    "other": Views(min_area=0.2, jitter=0.8, grey=0.2),
}


@dataclass(kw_only=True)
class PscoOptions(Options):
    """The options of `Psco`, whose defaults are the published settings."""

    # The side of the images that the encoder sees; None is 128 for faces and 64 for all else.
    image_size: Annotated[int, Field(ge=2**BLOCKS, le=MAX_IMAGE_SIZE)] | None = None
    encoder_steps: Steps | None = None  # The steps of training; None is 100 epochs.
    encoder_batch: BatchSize = 256  # The images of a step, each of which is a class.
    encoder_lr: Rate = 0.03  # SGD's learning rate at the start of its cosine decay.
    encoder_width: Count = 64  # The channels of each block. Projections are 4 times as long.
    encoder_hidden: Count = 4096  # The hidden units of the projector and of the predictor.
    queue: Annotated[int, Field(ge=PSEUDO_SHOTS)] = 16_384  # The past keys that shots are chosen from.


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden, bias=False),
        nn.BatchNorm1d(hidden),
        nn.ReLU(),
        nn.Linear(hidden, outputs, bias=False),
    )


class PscoNetwork(nn.Module):
    def __init__(self, size: int, width: int, hidden: int) -> None:
        super().__init__()
        self.length = 4 * width
        self.standardise = Standardise()
        self.projector = nn.Sequential(
            conv_blocks(BLOCKS, width),
            _mlp(width * (size // 2**BLOCKS) ** 2, hidden, self.length),
            nn.BatchNorm1d(self.length, affine=False),
        )
        self.predictor = _mlp(self.length, hidden, self.length)

    def forward(self, images: Tensor) -> Tensor:
        """Give each image's unit projection and then its unit prediction, [N, 2, length]."""
        with toolkit.mixed_precision(images.device):
            projections = self.projector(self.standardise(images))
            predictions = self.predictor(projections)
        return F.normalize(torch.stack([projections, predictions], dim=1).float(), dim=2)


def sinkhorn(similarities: Tensor) -> Tensor:
    """Soft assignments of rows to columns that use all columns about equally. Each row sums to 1."""
    plan = (similarities / SINKHORN_TEMPERATURE).exp()
    for _ in range(SINKHORN_ROUNDS):
        plan /= plan.sum(0, keepdim=True)
        plan /= plan.sum(1, keepdim=True)
    return plan


def psco_loss(predictions: Tensor, keys: Tensor, queue: Tensor) -> Tensor:
    """Add MoCo's loss to that of a task whose classes are the images.

    An image's shots are the queue's entries that are assigned to its key.
    """
    assignments = sinkhorn(keys @ queue.T)
    shots = queue[assignments.topk(PSEUDO_SHOTS).indices]
    to_all_shots = predictions @ shots.flatten(0, 1).T
    to_own_shots = (predictions * shots.mean(1)).sum(1)
    task_losses = to_all_shots.logsumexp(1) - to_own_shots
    to_own_key = (predictions * keys).sum(1, keepdim=True)
    moco_logits = torch.cat([to_own_key, predictions @ queue.T], 1) / MOCO_TEMPERATURE
    return (task_losses - moco_logits.log_softmax(1)[:, 0]).mean()


class MomentumEncoder(nn.Module):
    """A slowly moving copy of the projector, and the queue of its past keys."""

    def __init__(self, network: PscoNetwork, queue: int) -> None:
        super().__init__()
        self.projector = copy.deepcopy(network.projector).requires_grad_(False)
        self.queue: Tensor = nn.Buffer(F.normalize(torch.randn(queue, network.length)))

    @torch.no_grad()
    def forward(self, network: PscoNetwork, images: Tensor) -> tuple[Tensor, Tensor]:
        """Move towards `network`. Returns the unit keys of `images`, and the queue before they joined it."""
        for mine, theirs in zip(self.projector.parameters(), network.projector.parameters(), strict=True):
            mine.lerp_(theirs, 1 - MOMENTUM)
        with toolkit.mixed_precision(images.device):
            keys = self.projector(network.standardise(images))
        keys = F.normalize(keys.float())
        past = self.queue
        self.queue = torch.cat([past, keys])[len(keys) :]
        return keys, past


def train_psco(
    run: Run, data: TrainingData, size: int, width: int, hidden: int, queue: int, schedule: Schedule
) -> Trained:
    """A stage: train a new network by PsCo."""
    network = PscoNetwork(size, width, hidden)
    follower = MomentumEncoder(network, queue)
    network.standardise.measure(data)
    place(network, run.device)
    place(follower, run.device)
    views = VIEWS[data.kind]

    def two_views(step: int) -> tuple[Tensor, Tensor]:
        images = data.batch(step, schedule.batch, seed=run.seed)
        return views(images, size), views(images, size)

    def loss(key_views: Tensor, query_views: Tensor) -> Tensor:
        keys, past = follower(network, key_views)
        predictions = network(query_views)[:, 1]
        return psco_loss(predictions, keys, past)

    optimizer = torch.optim.SGD(network.parameters(), momentum=0.9, weight_decay=5e-4)
    parts = {"follower": follower}
    train(run, Training("Training PsCo", network, optimizer, schedule, two_views, loss, other_parts=parts))
    return frozen(network, run.device)


class Psco(FeatureMethod):
    """Pseudo-supervised contrast (Jang et al., 2023, arXiv 2303.00996).

    Each image of a batch is a class, whose shots are the entries of a momentum queue that Sinkhorn's
    algorithm assigns to it. At test time a query goes to the nearest prototype.
    """

    Options = PscoOptions
    _small = {"encoder_width": 16, "encoder_hidden": 256, "queue": 2048}
    presets = {
        "smoke": {**_small, "image_size": 16, "encoder_steps": 4, "encoder_batch": 16},
        "quick": {**_small, "image_size": 32, "encoder_steps": 1200, "encoder_batch": 64},
    }

    def fit(self, data: TrainingData, run: Run) -> None:
        options = self.options
        self.size = options.image_size or published_size(data)
        shape = self.size, options.encoder_width, options.encoder_hidden, options.queue
        schedule = schedule_of(options, len(data), EPOCHS, cosine=True)
        self.network, self.precision = run.stage(train_psco, data, *shape, schedule)

    def embed(self, images: Tensor) -> Tensor:
        return self.network(toolkit.resize(images, self.size))

    def classify(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        support_projections = support[:, :, 0]
        query_predictions = query[:, :, 1]
        prototypes = F.normalize(toolkit.one_hot(labels).mT @ support_projections, dim=2)
        return query_predictions @ prototypes.mT
