"""The options that every method with partitions has. Its learner and its network add their own."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ..contract.options import MAX_IMAGE_SIZE, Count, Options, Steps
from ..tasks.episodes import EpisodeKey


@dataclass(kw_only=True)
class LearnerOptions(Options):
    """The options of a `PartitionMethod`, whose defaults are the published settings.

    Example:
        >>> @dataclass(kw_only=True)
        ... class MyOptions(LearnerOptions):
        ...     clusters: int = 50
    """

    image_size: Annotated[int, Field(ge=16, le=MAX_IMAGE_SIZE)] = 84  # The side of the network's images.
    # gated, infer, maml, fomaml, reptile, anil, protonet, ridge, in-context or FILE.py:Class.
    learner: str = "maml"
    network: str = "conv4"  # conv4, strided, resnet12, FILE.py:NAME, or a frozen hf:ID or timm:ID.
    # The steps, before meta-training, in which the network learns to classify all partitions at once.
    warm_start_steps: Steps = 0
    train_shots: Count = 5  # The support images of each class in a training task.
    train_queries: Count = 5  # The query images of each class in a training task.

    def training_key(self, ways: int, seed: int) -> EpisodeKey:
        """What decides the training tasks that are drawn from some partitions."""
        return EpisodeKey("meta-training", 1, "train", ways, self.train_shots, self.train_queries, seed)
