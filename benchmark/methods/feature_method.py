"""The shortcut for methods that are an encoder: they get cached features and a closed-form head."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from ..contract.method import Method
from ..contract.options import Options, Rate
from ..toolkit.heads import centroid_scores, one_hot, ridge_scores


@dataclass(kw_only=True)
class HeadOptions(Options):
    head: Literal["ridge", "centroid"] = "ridge"
    penalty: Rate = 0.1  # ridge's, relative to the spread of the support features


class FeatureMethod(Method):
    """Subclass this and write `embed`, and `fit` if the encoder learns."""

    Options: ClassVar[type] = HeadOptions

    def embed(self, images: Tensor) -> Tensor:
        """[N, 3, H, W] to features [N, ...]. An image's features must not depend on the others."""
        raise NotImplementedError(f"{type(self).__name__} has no embed(images)")

    def classify(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """Scores [E, Q, ways] from features [E, ways * shots, ...] and [E, Q, ...]."""
        # A subclass's Options need not extend ours.
        head, penalty = (
            getattr(self.options, name, getattr(HeadOptions, name)) for name in ("head", "penalty")
        )
        episode = support.flatten(2).float(), one_hot(labels), query.flatten(2).float()
        return ridge_scores(*episode, penalty) if head == "ridge" else centroid_scores(*episode)

    def predict(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        with torch.no_grad():
            known, asked = (
                torch.as_tensor(self.embed(images.flatten(0, 1)), device=self.device).unflatten(
                    0, images.shape[:2]
                )
                for images in (support, query)
            )
        return self.classify(known, labels, asked)
