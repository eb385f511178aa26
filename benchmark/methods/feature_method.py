"""The shortcut for methods that are an encoder: they get cached features and a choice of heads."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeGuard

import torch
from torch import Tensor

from ..contract.method import Method
from ..contract.options import Options, Rate
from ..errors import RunError
from .heads.table import DEFAULT_HEAD, HeadName, head_of, is_plug_in


@dataclass(kw_only=True)
class HeadOptions(Options):
    """The options of a `FeatureMethod`. Extend them to add your own."""

    head: HeadName = DEFAULT_HEAD  # what is fitted to each episode's support: a name, or FILE.py:NAME
    penalty: Rate = 0.1  # of the heads that have one, relative to the spread of the support features


class FeatureMethod(Method):
    """A method that is an encoder. Subclass it and write `embed`, and `fit` if the encoder learns.

    An image is embedded once, whatever the head, shots and suite, and for all seeds that give the same fit.

    >>> class MeanColour(FeatureMethod):
    ...     def embed(self, images):
    ...         return images.mean((2, 3))
    """

    Options: ClassVar[type] = HeadOptions
    # The options that only `classify` reads. Runs that differ only in these share their fit and features, so
    # `fit` and `embed` are not given them.
    head_options: ClassVar[tuple[str, ...]] = ("head", "penalty")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A class can vouch for its own code, but not for every head that may be put on it.
        if cls.transductive is False:
            cls.transductive = FeatureMethod.transductive

    @property
    def transductive(self) -> bool:
        if vars(self).get("transductive"):
            return True
        return is_plug_in(getattr(self.options, "head", None)) and head_of(self.options).transductive

    @transductive.setter
    def transductive(self, declared: bool) -> None:
        vars(self)["transductive"] = declared

    @property
    def embeds_once(self) -> bool:
        return type(self).predict is FeatureMethod.predict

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
        """Scores [E, Q, ways] from features [E, ways * shots, ...] and [E, Q, ...], by the option `head`."""
        return head_of(self.options).scores(support, labels, query, self.options)

    def predict(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        @torch.no_grad()
        def features_of(images: Tensor) -> Tensor:
            flat = images.flatten(0, 1)
            features = self.embed_for_heads(flat)[self.head_input(self.options)]
            features = checked_features(features, len(flat), type(self).__name__)
            return features.to(self.device).unflatten(0, images.shape[:2])

        return self.classify(features_of(support), labels, features_of(query))


def embeds_once(method: Method) -> TypeGuard[FeatureMethod]:
    """Whether fewdiv may embed each image once and call `classify`, in place of the method's `predict`."""
    return getattr(method, "embeds_once", False)


def checked_features(features: Any, images: int, method: str) -> Tensor:
    """What `embed` returned, as a tensor that a head can be given."""
    features = torch.as_tensor(features)
    if features.ndim < 2 or len(features) != images:
        shape = list(features.shape)
        raise RunError(f"embed of {method} returned the wrong shape, {shape}. Return [{images}, features].")
    # Some heads, such as `knn`, would turn them into scores that look sound.
    if not features.float().isfinite().all():
        raise RunError(
            f"embed of {method} returned NaN or infinite features, so nothing was scored. Look for a "
            "division by zero, a training that diverged, or numbers too large for float16."
        )
    return features
