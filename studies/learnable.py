"""Can a data set's factors be seen at all? Trains a small network on the labels, and scores held-out images.

python -m fewdiv.studies.learnable tabletop
"""

import numpy as np
import torch
import typer
from torch import Tensor, nn

from fewdiv.data.catalog import open_store
from fewdiv.data.store import Store
from fewdiv.progress import track

BATCH_SIZE = 32
LEARNING_RATE = 3e-3
# The channels and the stride of each convolution.
LAYERS = ((24, 2), (48, 2), (48, 1), (96, 2), (96, 1))


class FactorNetwork(nn.Module):
    """Five convolutions, and a classifier for each factor."""

    def __init__(self, levels: list[int]) -> None:
        super().__init__()
        self.levels = levels
        self.convolutions = nn.Sequential()
        channels = 3
        for width, stride in LAYERS:
            convolution = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
            self.convolutions.extend([convolution, nn.BatchNorm2d(width), nn.ReLU()])
            channels = width
        # The mean over places can count objects, and the maximum can see a single one.
        self.classifier = nn.Sequential(
            nn.BatchNorm1d(2 * channels), nn.Linear(2 * channels, 256), nn.ReLU(), nn.Linear(256, sum(levels))
        )

    def forward(self, pixels: np.ndarray) -> list[Tensor]:
        """Each factor's logits, for uint8 images [n, size, size, 3]."""
        maps = self.convolutions(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.5)
        pooled = torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], dim=1)
        return self.classifier(pooled).split(self.levels, dim=1)


def train(store: Store, steps: int) -> FactorNetwork:
    """A network trained on the training images outside `val`."""
    torch.manual_seed(0)
    labels = store.labels
    rows = np.setdiff1d(labels.train, labels.val)
    network = FactorNetwork([len(factor.levels) for factor in labels.factors])
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps, pct_start=0.1)
    with track("Training", steps) as advance:
        for _ in range(steps):
            batch = rows[torch.randperm(len(rows))[:BATCH_SIZE].numpy()]
            targets = torch.from_numpy(labels.values[batch]).long().T
            losses = map(nn.functional.cross_entropy, network(store.images(batch)), targets)
            optimizer.zero_grad()
            torch.stack(list(losses)).sum().backward()
            optimizer.step()
            schedule.step()
            advance(1)
    return network.eval()


@torch.no_grad()
def accuracies(network: FactorNetwork, store: Store, rows: np.ndarray) -> dict[str, float]:
    """The percentage of `rows` in which each factor's level is found."""
    predicted = []
    for start in range(0, len(rows), BATCH_SIZE):
        logits = network(store.images(rows[start : start + BATCH_SIZE]))
        predicted.append(torch.stack([each.argmax(1) for each in logits], dim=1).numpy())
    right = np.concatenate(predicted) == store.labels.values[rows]
    names = [factor.name for factor in store.labels.factors]
    return dict(zip(names, (100 * right.mean(0)).tolist(), strict=True))


def main(name: str, steps: int = 1500) -> None:
    store = open_store(name)
    network = train(store, steps)
    for split in ("val", "test"):
        found = accuracies(network, store, store.labels.rows(split))
        print(f"{split}: " + ", ".join(f"{factor} {accuracy:.1f}" for factor, accuracy in found.items()))


if __name__ == "__main__":
    typer.run(main)
