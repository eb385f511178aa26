"""PsCo (Jang et al., 2023): contrastive learning on few-shot tasks built from a momentum queue."""

import copy
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv import FeatureMethod, Options, Run, TrainingData
from fewdiv.contract.options import MAX_IMAGE_SIZE
from fewdiv.toolkit import Count, Rate, Steps, Views, mixed_precision, one_hot, resize

from .encoders import (
    Batch,
    NetworkMethod,
    Schedule,
    Standardise,
    conv_blocks,
    minimise,
    placed,
    published_size,
    schedule_of,
)

EPOCHS, BLOCKS, PSEUDO_SHOTS = 100, 4, 5
MOMENTUM, MOCO_TEMPERATURE = 0.99, 0.2
SINKHORN_TEMPERATURE, SINKHORN_ROUNDS = 0.05, 3
VIEWS = {
    "curated": Views(min_area=0.4),
    "faces": Views(min_area=0.2, jitter=0.8, grey=0.2, blur=0.5),
    "other": Views(min_area=0.2, jitter=0.8, grey=0.2),
}


@dataclass(kw_only=True)
class PscoOptions(Options):
    """The defaults are the published settings. Without `image_size`, faces get 128 px and all else 64."""

    image_size: Annotated[int, Field(ge=1 << BLOCKS, le=MAX_IMAGE_SIZE)] | None = None
    encoder_steps: Steps | None = None  # None is 100 epochs
    encoder_batch: Batch = 256
    encoder_lr: Rate = 0.03
    encoder_width: Count = 64  # projections are 4 times as long
    encoder_hidden: Count = 4096
    queue: Annotated[int, Field(ge=PSEUDO_SHOTS)] = 16_384


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    first, second = nn.Linear(inputs, hidden, bias=False), nn.Linear(hidden, outputs, bias=False)
    return nn.Sequential(first, nn.BatchNorm1d(hidden), nn.ReLU(), second)


class PscoNetwork(nn.Module):
    def __init__(self, size: int, width: int, hidden: int) -> None:
        super().__init__()
        self.length, self.standardise = 4 * width, Standardise()
        self.projector = nn.Sequential(
            conv_blocks(BLOCKS, width),
            _mlp(width * (size >> BLOCKS) ** 2, hidden, self.length),
            nn.BatchNorm1d(self.length, affine=False),
        )
        self.predictor = _mlp(self.length, hidden, self.length)

    def forward(self, images: Tensor) -> Tensor:
        """[N, 2, length]: the unit projection, then the unit prediction."""
        with mixed_precision(images.device):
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
    """Each image is a class, whose shots are the queue's entries assigned to its key; plus MoCo's loss."""
    shots = queue[sinkhorn(keys @ queue.T).topk(PSEUDO_SHOTS).indices]
    task = (predictions @ shots.flatten(0, 1).T).logsumexp(1) - (predictions * shots.mean(1)).sum(1)
    logits = (
        torch.cat([(predictions * keys).sum(1, keepdim=True), predictions @ queue.T], 1) / MOCO_TEMPERATURE
    )
    return (task - logits.log_softmax(1)[:, 0]).mean()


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
        with mixed_precision(images.device):
            keys = self.projector(network.standardise(images))
        keys, past = F.normalize(keys.float()), self.queue
        self.queue = torch.cat([past, keys])[len(keys) :]
        return keys, past


def train_psco(
    run: Run, data: TrainingData, size: int, width: int, hidden: int, queue: int, schedule: Schedule
) -> dict[str, Tensor]:
    network, views = PscoNetwork(size, width, hidden), VIEWS[data.kind]
    follower = MomentumEncoder(network, queue)
    network.standardise.measure(data)
    placed(network, run.device)
    placed(follower, run.device)

    def loss(step: int) -> Tensor:
        images = data.batch(step, schedule.batch, seed=run.seed)
        keys, past = follower(network, views(images, size))
        return psco_loss(network(views(images, size))[:, 1], keys, past)

    optimizer = torch.optim.SGD(network.parameters(), momentum=0.9, weight_decay=5e-4)
    minimise(run, "PsCo", schedule, loss, network, optimizer, follower=follower)
    return network.state_dict()


class Psco(NetworkMethod, FeatureMethod):
    Options = PscoOptions
    _small = {"encoder_width": 16, "encoder_hidden": 256, "queue": 2048}
    presets = {
        "smoke": {**_small, "image_size": 16, "encoder_steps": 4, "encoder_batch": 16},
        "quick": {**_small, "image_size": 32, "encoder_steps": 1200, "encoder_batch": 64},
    }

    def fit(self, data: TrainingData, run: Run) -> None:
        options, size = self.options, self.options.image_size or published_size(data)
        schedule = schedule_of(options, len(data), EPOCHS, cosine=True)
        shape = size, options.encoder_width, options.encoder_hidden
        weights = run.stage(train_psco, data, *shape, options.queue, schedule)
        self.load_state_dict({"size": size, "weights": weights})

    def build(self) -> PscoNetwork:
        return PscoNetwork(self.state["size"], self.options.encoder_width, self.options.encoder_hidden)

    def embed(self, images: Tensor) -> Tensor:
        return self.network(resize(images, self.state["size"]))

    def classify(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        prototypes = F.normalize(one_hot(labels).mT @ support[:, :, 0], dim=2)
        return query[:, :, 1] @ prototypes.mT
