"""Before meta-training: teach the four blocks to classify all the partitions at once.

Each image then gives a label in every partition for one pass through the network, where a meta-step
spends many passes on two classes of one partition.
"""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...counter import permutation
from ...devices import to_device
from ...tasks.partitions import Partitions
from ..training import Schedule, Training, train
from .network import Network

if TYPE_CHECKING:
    from ...contract.run import Run
    from ...contract.training_data import TrainingData

# Pairs of factors make thousands of partitions, whose labels would not fit in memory. A sample serves.
MAX_PARTITIONS = 256


def label_table(partitions: Partitions, seed: int) -> np.ndarray:
    """Gather the labels [images, partitions] that a warm start learns, with -1 for no class."""
    chosen = np.sort(permutation(len(partitions), "warm start", seed)[:MAX_PARTITIONS]).tolist()
    classes = max(partitions.classes(partition) for partition in chosen)
    dtype = np.min_scalar_type(-classes)
    return np.stack([partitions[partition].astype(dtype) for partition in chosen], axis=1)


def warm_start(
    run: "Run", data: "TrainingData", partitions: Partitions, image_size: int, width: int, schedule: Schedule
) -> Tensor:
    """A stage: the blocks' flat parameters, without a head. Every kind of learner can start from them."""
    labels = label_table(partitions, run.seed)
    classes = int(labels.max()) + 1
    # Some methods label only a sample of the images.
    labelled_images = np.flatnonzero(labels.max(axis=1) >= 0)
    # The network's own head is not used, so one output will do.
    network = Network(image_size, width, ways=1)
    flat = nn.Parameter(network.initial().to(run.device))
    # The throw-away head has an output for each class of each partition.
    head = nn.Linear(network.length, labels.shape[1] * classes).to(run.device)

    def batch(step: int) -> tuple[Tensor, Tensor]:
        shuffled = data.batch_indices(step, schedule.batch, run.seed)
        indices = labelled_images[shuffled % len(labelled_images)]
        return data.images(indices, image_size), to_device(labels[indices], run.device).long()

    def loss(images: Tensor, image_labels: Tensor) -> Tensor:
        logits = head(network.features(flat, images)).view(-1, classes)
        return F.cross_entropy(logits, image_labels.flatten(), ignore_index=-1)

    training = Training(
        name="Warm start",
        model=flat,
        optimizer=torch.optim.Adam([flat, *head.parameters()], fused=True),
        schedule=schedule,
        batch=batch,
        loss=loss,
        other_parts={"head": head},
        memory_options=("warm_start_batch", "image_size"),
        divergence_advice="Lower warm_start_lr with --set.",
    )
    train(run, training)
    return flat.detach()[: network.body_size]
