"""The shortcut for methods that are a list of partitions: they get the meta-learner."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from torch import Tensor

from ..contract.method import Method
from ..contract.training_data import TrainingData
from ..devices import available_precision
from ..diversity.iou import measure
from ..errors import InputError
from ..results.result import Diversity
from ..tasks.episodes import EpisodeKey, draw_episodes
from ..tasks.partitions import Partitions, class_size, episode_partitions
from ..toolkit.maml.learners import AdaptationOptions, Learner
from ..toolkit.maml.training import LearnerOptions, meta_train

if TYPE_CHECKING:
    from ..contract.run import Run

INSPECTED_TASKS = 12


class AdaptingMethod(Method):
    """Adapts the four-block network to each episode, from the `weights` and `ways` that `fit` sets.

    Example:
        >>> from fewdiv.toolkit import Learner
        >>> class Untrained(AdaptingMethod):
        ...     def fit(self, data, run):
        ...         self.weights = Learner(self.options, run.ways).network.initial()
        ...         self.ways = run.ways
    """

    Options: ClassVar[type] = AdaptationOptions
    presets = {"smoke": {"image_size": 16}, "quick": {"image_size": 32}, "paper": {}}

    weights: Tensor
    ways: int

    @property
    def transductive(self) -> bool:  # type: ignore[override]
        return self.options.norm == "batch"

    def predict(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        return Learner(self.options, self.ways).predict(self.weights, support, labels, query)


class PartitionMethod(AdaptingMethod):
    """Meta-trains the learner on tasks drawn from partitions of the images. Write `partition`.

    Its options extend `toolkit.LearnerOptions`, and its `precision` is that of meta-training.

    Example:
        >>> class Brightness(PartitionMethod):
        ...     def partition(self, data, run):
        ...         brightness = data.images(slice(None), 8).mean((1, 2, 3))
        ...         return [(10 * brightness).long()]
    """

    Options: ClassVar[type] = LearnerOptions
    presets = {
        "smoke": {"image_size": 16, "meta_steps": 4, "meta_batch": 2},
        "quick": {"image_size": 32, "meta_steps": 250, "meta_batch": 4},
        "paper": {},
    }

    def partition(self, data: TrainingData, run: "Run") -> Sequence[Any] | Tensor | np.ndarray:
        """Label arrays, each with one integer an image and -1 for "in no class"."""
        raise NotImplementedError(f"{type(self).__name__} has no partition(data, run)")

    def usable_partitions(self, data: TrainingData, run: "Run") -> Partitions:
        """`partition`, less the classes and partitions that are too small for a training episode."""
        shots, queries = self.options.train_shots, self.options.train_queries
        partitions = episode_partitions(self.partition(data, run), run.ways, shots, queries)
        if not partitions:
            size = class_size(partitions.task_kind, shots, queries)
            raise InputError(
                f"{type(self).__name__} found no partition with {run.ways} classes of {size} images. "
                "Use more images or fewer clusters, or lower train_shots and train_queries with --set."
            )
        if partitions.images != len(data):
            raise InputError(
                f"{type(self).__name__}'s partitions label {partitions.images:,} images, but the data has "
                f"{len(data):,}. Return a list of arrays of len(data) labels, with -1 for images in no class."
            )
        return partitions

    def learner_options(self, data: TrainingData) -> LearnerOptions:
        """The learner's settings on `data`."""
        return self.options.learner_options()

    def fit(self, data: TrainingData, run: "Run") -> None:
        partitions = self.usable_partitions(data, run)
        images = data.unlabelled()
        # Settled before the stage, so that its key has the format that was really used.
        precision = available_precision(self.options.precision, run.device)
        options = replace(self.learner_options(data), precision=precision)
        self.weights = run.stage(meta_train, images, partitions, options)
        self.precision = precision
        self.ways = run.ways
        self.task_diversity = measure(images, partitions, self.training_key(run))

    def training_key(self, run: "Run") -> EpisodeKey:
        """What decides the training tasks that are drawn from the partitions."""
        return self.options.training_key(run.ways, run.seed)

    def diversity(self) -> Diversity | None:
        return Diversity(**self.task_diversity) if hasattr(self, "task_diversity") else None

    def inspect(self, data: TrainingData, run: "Run") -> dict[str, Tensor]:
        """The first training tasks, one a row, with each class's support images side by side."""
        partitions = self.usable_partitions(data, run)
        drawn = draw_episodes(partitions, self.training_key(run), range(INSPECTED_TASKS))
        by_class = np.take_along_axis(drawn.support, drawn.support_labels.argsort(kind="stable"), axis=1)
        return {"tasks": data.images(by_class)}
