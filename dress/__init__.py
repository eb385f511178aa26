"""DRESS and its public stages: `encoder`, `codes` and `partitions`."""

from .method import Dress, DressLearner, codes, encoder, partitions
from .options import DressOptions

__all__ = ["Dress", "DressLearner", "DressOptions", "codes", "encoder", "partitions"]
