"""CACTUs on the features of DeepCluster (Caron et al., 2018), trained from scratch."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv import Run, TrainingData
from fewdiv.contract.options import MAX_IMAGE_SIZE
from fewdiv.devices.transfer import to_device
from fewdiv.toolkit import Count, Rate, Steps, Views, encode_all, kmeans, mixed_precision, pca

from .cactus import Cactus, CactusOptions
from .encoders import Batch, Schedule, Standardise, minimise, placed, require_finite, schedule_of

EPOCHS, KMEANS_ITERATIONS = 200, 20
IMAGES_PER_CLASS, MAX_CLASSES = 100, 10_000
PCA_SAMPLE = 50_000
VIEWS = Views(min_area=0.08)


@dataclass(kw_only=True)
class CactusDcOptions(CactusOptions):
    """The defaults are the published settings."""

    encoder_steps: Steps | None = None  # None is 200 epochs
    encoder_batch: Batch = 256
    encoder_lr: Rate = 0.05
    encoder_images: Batch | None = None  # how many training images DeepCluster learns from; None is all
    encoder_image_size: Annotated[int, Field(ge=32, le=MAX_IMAGE_SIZE)] = 224
    encoder_width: Count = 96
    encoder_hidden: Count = 4096
    components: Count = 256


class AlexNet(nn.Module):
    """With batch norm, up to its last ReLU. Below 128 px the first layer's stride is 2, not 4."""

    def __init__(self, size: int, width: int, hidden: int) -> None:
        super().__init__()
        self.size, self.standardise = size, Standardise()
        wide, stem = 8 * width // 3, (11, 4, 2) if size >= 128 else (5, 2, 2)
        convs = [
            nn.Conv2d(3, width, *stem, bias=False),
            nn.Conv2d(width, wide, 5, padding=2, bias=False),
            nn.Conv2d(wide, 4 * width, 3, padding=1, bias=False),
            nn.Conv2d(4 * width, 4 * width, 3, padding=1, bias=False),
            nn.Conv2d(4 * width, wide, 3, padding=1, bias=False),
        ]
        self.layers = nn.Sequential()
        for conv, pooled in zip(convs, (True, True, False, False, True), strict=True):
            nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
            pool = nn.MaxPool2d(3, 2, ceil_mode=True) if pooled else nn.Identity()
            self.layers.extend([conv, nn.BatchNorm2d(conv.out_channels), pool, nn.ReLU()])
        length = self.layers.eval()(torch.zeros(1, 3, size, size)).numel()
        first, second = _reset(nn.Linear(length, hidden)), _reset(nn.Linear(hidden, hidden))
        self.layers.extend([nn.Flatten(), nn.Dropout(), first, nn.ReLU(), nn.Dropout(), second]).train()

    def forward(self, images: Tensor) -> Tensor:
        with mixed_precision(images.device):
            return self.layers(self.standardise(images)).float()


def _reset(layer: nn.Linear) -> nn.Linear:
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    return layer


def whitened_features(network: AlexNet, data: TrainingData, count: int, components: int) -> Tensor:
    """Of the first `count` images, in eval mode: PCA, whitening, then unit length."""
    network.eval()
    # The axes come from a sample, so that a million images' full features are never held at once.
    sample = encode_all(network, data, network.size, limit=min(count, PCA_SAMPLE))
    require_finite("DeepCluster", sample)
    project = pca(sample, components, data.device)
    if len(sample) == count:
        return F.normalize(project(sample, whiten=1))
    return encode_all(lambda x: F.normalize(project(network(x), whiten=1)), data, network.size, limit=count)


def balanced_draw(labels: Tensor) -> Tensor:
    """As many images as there are labels, in random order and equally many of each class that has any."""
    counts = labels.unique(return_counts=True)[1]
    classes = torch.randperm(len(labels)) % len(counts)
    places = (torch.rand(len(labels), dtype=torch.float64) * counts[classes]).long()
    return labels.argsort(stable=True)[(counts.cumsum(0) - counts)[classes] + places]


def deep_cluster(
    run: Run, data: TrainingData, shape: tuple[int, int, int], count: int, components: int, schedule: Schedule
) -> Tensor:
    """A stage: train on the first `count` images, and return the features of all as float16."""
    network, classes = AlexNet(*shape), min(max(count // IMAGES_PER_CLASS, 2), MAX_CLASSES)
    head = nn.Linear(shape[2], classes)
    model = nn.ModuleList([network, head])
    epoch: dict[str, np.ndarray] = {}  # arrays stay on the host when a checkpoint is restored
    network.standardise.measure(data)
    placed(model, run.device)

    def loss(step: int) -> Tensor:
        place = step % (count // schedule.batch)
        if not place:
            features = whitened_features(network, data, count, components)
            labels = kmeans(features, classes, KMEANS_ITERATIONS, run.device).labels
            epoch.update(labels=labels.numpy(), order=balanced_draw(labels).numpy())
            _reset(head)
            network.train()
        chosen = epoch["order"][place * schedule.batch : (place + 1) * schedule.batch]
        logits = head(network(VIEWS(data.images(chosen), network.size)).relu())
        return F.cross_entropy(logits, to_device(epoch["labels"][chosen], run.device))

    groups: list[dict] = [{"params": network.parameters(), "momentum": 0.9}, {"params": head.parameters()}]
    optimizer = torch.optim.SGD(groups, weight_decay=1e-5)
    minimise(run, "DeepCluster", schedule, loss, model, optimizer, epoch=epoch)
    return whitened_features(network, data, len(data), components).half()


class CactusDc(Cactus):
    Options = CactusDcOptions
    _small = {"encoder_image_size": 32, "encoder_width": 12, "encoder_hidden": 256, "components": 32}
    presets = {
        "smoke": {
            **_small,
            "encoder_width": 3,
            "encoder_images": 256,
            "encoder_steps": 4,
            "encoder_batch": 16,
        },
        "quick": {**_small, "encoder_images": 6400, "encoder_steps": 1500, "encoder_batch": 64},
    }

    def features(self, data: TrainingData, run: Run) -> Tensor:
        options, count = self.options, min(len(data), self.options.encoder_images or len(data))
        shape = options.encoder_image_size, options.encoder_width, options.encoder_hidden
        return run.stage(
            deep_cluster, data, shape, count, options.components, schedule_of(options, count, EPOCHS)
        )
