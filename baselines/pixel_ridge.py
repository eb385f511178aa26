"""A control with no training at all: ridge regression on the pixels of each episode."""

from torch import Tensor

from fewdiv import FeatureMethod


class PixelRidge(FeatureMethod):
    """Ridge regression on raw pixels, solved in closed form as in R2-D2 (Bertinetto et al., 2019).

    Nothing is trained, so a method that does not beat it has learned nothing of use for the suite.
    """

    presets = {
        "smoke": {"image_size": 16},
        "quick": {"image_size": 32, "penalty": 0.01},
        "paper": {"image_size": 32, "penalty": 0.01},
    }

    def embed(self, images: Tensor) -> Tensor:
        return images.flatten(1)
