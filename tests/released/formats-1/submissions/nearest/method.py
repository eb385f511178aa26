"""The nearest class mean of scaled pixels."""

from dataclasses import dataclass

import torch
from torch import Tensor

import fewdiv


class Nearest(fewdiv.Method):
    supervised = False  # True if `fit` needs the training labels
    transductive = False  # True if a query's prediction depends on the other queries
    external_data = ()  # name any pretrained weights or other data

    @dataclass(kw_only=True)
    class Options(fewdiv.Options):
        image_size: int = 16
        fit_images: int = 10_000

    # The defaults are the `paper` budget. `fewdiv check` uses `smoke`.
    presets = {"smoke": {"fit_images": 100}, "quick": {"fit_images": 2_000}}

    def fit(self, data: fewdiv.TrainingData, run: fewdiv.Run) -> None:
        images = data.batch(0, self.options.fit_images, self.options.image_size, run.seed)
        self.spread = images.std(0) + 0.05  # tensors kept on `self` are saved with the fit

    def predict(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """E episodes at once: support [E, S, 3, H, W], labels [E, S], query [E, Q, 3, H, W]."""
        support, query = ((images / self.spread).flatten(2) for images in (support, query))
        members = torch.nn.functional.one_hot(labels).float().mT
        centroids = members @ support / members.sum(2, keepdim=True)
        return -torch.cdist(query, centroids)  # [E, Q, ways]; the largest wins
