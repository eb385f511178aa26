"""The shortcut for methods that are an encoder: they get cached features and a choice of heads."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from ..contract.method import Method
from ..contract.options import Options, Rate
from ..toolkit.choose import choose_scores, pooled_regions
from ..toolkit.heads import centroid_scores, cosine_scores, knn_scores, logistic_scores, one_hot, ridge_scores

Head = Literal["ridge", "centroid", "cosine", "knn", "logistic", "choose"]


@dataclass(kw_only=True)
class HeadOptions(Options):
    """The options of a `FeatureMethod`. Extend them to add your own."""

    head: Head = "ridge"  # what is fitted to each episode's support features
    penalty: Rate = 0.1  # of ridge, logistic and choose, relative to the spread of the support features


class FeatureMethod(Method):
    """A method that is an encoder. Subclass it and write `embed`, and `fit` if the encoder learns.

    An image is embedded once, whatever the head, shots and suite, and for all seeds that give the same fit.

    >>> class MeanColour(FeatureMethod):
    ...     def embed(self, images):
    ...         return images.mean((2, 3))
    """

    Options: ClassVar[type] = HeadOptions
    # Options meant for `classify` alone. Runs that differ only in these share their fit and features,
    # unless the method turns out to read them elsewhere too.
    head_options: ClassVar[tuple[str, ...]] = ("head", "penalty")

    def embed(self, images: Tensor) -> Tensor:
        """[N, 3, H, W] to features [N, ...]. An image's features must not depend on the others."""
        raise NotImplementedError(f"{type(self).__name__} has no embed(images)")

    def embed_for_heads(self, images: Tensor) -> dict[str, Tensor]:
        """Every kind of features that a head may need, by name, from one pass over the images."""
        return {"features": self.embed(images)}

    def head_input(self, options: Any) -> str:
        """The kind of features that `classify` is given, with these options."""
        return "features"

    def classify(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """Scores [E, Q, ways] from features [E, ways * shots, ...] and [E, Q, ...]."""
        # A subclass's Options need not extend ours.
        head = getattr(self.options, "head", HeadOptions.head)
        penalty = getattr(self.options, "penalty", HeadOptions.penalty)
        targets = one_hot(labels)
        if head == "choose":
            support, query = _scaled_groups(support.float(), query.float())
            return choose_scores(support, targets, query, penalty)

        support = support.flatten(2).float()
        query = query.flatten(2).float()
        match head:
            case "ridge":
                return ridge_scores(support, targets, query, penalty)
            case "logistic":
                return logistic_scores(support, targets, query, penalty)
            case "cosine":
                return cosine_scores(support, targets, query)
            case "knn":
                return knn_scores(support, targets, query)
            case _:
                return centroid_scores(support, targets, query)

    def predict(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        @torch.no_grad()
        def features_of(images: Tensor) -> Tensor:
            features = self.embed_for_heads(images.flatten(0, 1))[self.head_input(self.options)]
            return torch.as_tensor(features, device=self.device).unflatten(0, images.shape[:2])

        return self.classify(features_of(support), labels, features_of(query))


def _scaled_groups(support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """Any encoder's features as groups [E, images, groups, length], each of unit variance in the support."""
    support = _as_groups(support)
    query = _as_groups(query)
    variances = support.var(1, correction=0, keepdim=True).sum(-1, keepdim=True)
    # A group that barely varies beside the others is not blown up.
    floor = 1e-4 * variances.mean(2, keepdim=True) + 1e-12
    scales = (variances + floor).rsqrt()
    return support * scales, query * scales


def _as_groups(features: Tensor) -> Tensor:
    """A vector [D] is one group, [G, D] is G groups, and a map [C, H, W] has one for each region."""
    if features.ndim == 3:
        return features.unsqueeze(2)
    if features.ndim == 5:
        return pooled_regions(features.flatten(0, 1)).unflatten(0, features.shape[:2])
    return features.flatten(3)
