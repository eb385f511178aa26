"""The supervised bounds: MAML on partitions made from the true factors."""

from collections.abc import Sequence

from fewdiv import LabelledData, NotApplicable, PartitionMethod, Run, TrainingData, attribute_partitions
from fewdiv.toolkit import LONG_LEARNER


class Supervised(PartitionMethod):
    """Meta-learning on the label partitions of the factors that a subclass chooses."""

    supervised = True

    def columns(self, data: LabelledData) -> list[int]:
        """The chosen factors, as columns of `data.factors`."""
        raise NotImplementedError

    def partition(self, data: TrainingData, run: Run) -> Sequence:
        assert isinstance(data, LabelledData)
        columns = self.columns(data)
        size = self.options.train_shots + self.options.train_queries
        if data.task_kind == "and" and len(columns) < 2:
            raise NotApplicable("an 'and' task needs two factors, and there is one to train on.")
        levels = [data.levels[column] for column in columns]
        factors = data.factors[:, columns]
        return attribute_partitions(factors, size, ways=run.ways, levels=levels, kind=data.task_kind)

    def require_applicable(self, data: LabelledData) -> None:
        """Raise `NotApplicable` if there are no factors to train on, so that `--dry-run` can say so."""
        self.columns(data)


class SupervisedOriginal(Supervised):
    """Supervised-Original (Cui et al., 2025, arXiv 2503.09679).

    MAML on the labels of the factors that the suite does not test.
    """

    def columns(self, data: LabelledData) -> list[int]:
        if not data.train_factors:
            raise NotApplicable("the suite tests every factor, which leaves none to train on.")
        return data.train_factors


class SupervisedAll(Supervised):
    """Supervised-All (Cui et al., 2025, arXiv 2503.09679).

    MAML on the labels of all factors, tested or not.
    """

    presets = {"long": LONG_LEARNER}

    def columns(self, data: LabelledData) -> list[int]:
        return list(range(len(data.levels)))


class SupervisedOracle(Supervised):
    """Supervised-Oracle (Cui et al., 2025, arXiv 2503.09679).

    MAML on the labels of the very factors that the suite tests.
    """

    def columns(self, data: LabelledData) -> list[int]:
        if not data.test_factors:
            raise NotApplicable("the training images have no labels for the tested factors.")
        return data.test_factors
