"""DRESS and its public stages: `encoder`, `codes` and `partitions`."""

from .method import Dress
from .options import DressOptions
from .stages import codes, encoder, partitions

__all__ = ["Dress", "DressOptions", "codes", "encoder", "partitions"]
