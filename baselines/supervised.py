"""The supervised bounds: meta-learning on partitions made from the true factors."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fewdiv import LabelledData, NotApplicable, PartitionMethod, Run, TrainingData, attribute_partitions

Factors = Literal["all", "oracle", "original"]


def labels_of(data: TrainingData, factors: Factors) -> tuple[np.ndarray, list[int]]:
    """The chosen factors' values [images, factors], and their numbers of levels."""
    assert isinstance(data, LabelledData)
    choices = {"all": range(len(data.levels)), "oracle": data.test_factors, "original": data.train_factors}
    columns = list(choices[factors])
    if not columns and factors == "original":
        raise NotApplicable("the suite tests every factor, which leaves none to train on.")
    if not columns:
        raise NotApplicable("the training images have no labels for the tested factors.")
    return data.factors[:, columns], [data.levels[column] for column in columns]


class Supervised(PartitionMethod):
    """Meta-learning on the label partitions of the `factors` that a subclass names."""

    supervised = True
    # True classes have sharper borders than clusters. The warm start also gets an encoder's time.
    presets = {"quick": {"temperature": 1.5, "warm_start_steps": 1500}}
    factors: Factors

    def partition(self, data: TrainingData, run: Run) -> Sequence:
        assert isinstance(data, LabelledData)
        labels, levels = labels_of(data, self.factors)
        size = self.options.train_shots + self.options.train_queries
        if data.task_kind == "and" and len(levels) < 2:
            raise NotApplicable("an 'and' task needs two factors, and there is one to train on.")
        return attribute_partitions(labels, size, ways=run.ways, levels=levels, kind=data.task_kind)

    def require_applicable(self, data: TrainingData) -> None:
        """Raise `NotApplicable` if there are no factors to train on, so that `--dry-run` can say so."""
        labels_of(data, self.factors)


class SupervisedOriginal(Supervised):
    """Supervised-Original (Cui et al., 2025, arXiv 2503.09679).

    Meta-learning on the labels of the factors that the suite does not test.
    """

    factors = "original"


class SupervisedAll(Supervised):
    """Supervised-All (Cui et al., 2025, arXiv 2503.09679).

    Meta-learning on the labels of all factors, tested or not.
    """

    factors = "all"


class SupervisedOracle(Supervised):
    """Supervised-Oracle (Cui et al., 2025, arXiv 2503.09679).

    Meta-learning on the labels of the very factors that the suite tests.
    """

    factors = "oracle"
