"""The supervised bounds: MAML on partitions made from the true factors."""

from collections.abc import Sequence

from fewdiv import LabelledData, NotApplicable, PartitionMethod, Run, TrainingData, attribute_partitions


class Supervised(PartitionMethod):
    supervised = True

    def columns(self, data: LabelledData) -> list[int]:
        raise NotImplementedError

    def partition(self, data: TrainingData, run: Run) -> Sequence:
        assert isinstance(data, LabelledData)
        columns, size = self.columns(data), self.options.train_shots + self.options.train_queries
        levels = [data.levels[column] for column in columns]
        return attribute_partitions(data.factors[:, columns], size, ways=run.ways, levels=levels)


class SupervisedOriginal(Supervised):
    def columns(self, data: LabelledData) -> list[int]:
        if not data.train_factors:
            raise NotApplicable("the suite tests every factor, which leaves none to train on.")
        return data.train_factors


class SupervisedAll(Supervised):
    def columns(self, data: LabelledData) -> list[int]:
        return list(range(len(data.levels)))


class SupervisedOracle(Supervised):
    def columns(self, data: LabelledData) -> list[int]:
        if not data.test_factors:
            raise NotApplicable("the training images have no labels for the tested factors.")
        return data.test_factors
