"""Few-shot direct adaptation: the four-block network, adapted from its random initialisation."""

from fewdiv import Run, TrainingData
from fewdiv.methods.partition_method import AdaptingMethod
from fewdiv.toolkit import Learner


class Fsda(AdaptingMethod):
    def fit(self, data: TrainingData, run: Run) -> None:
        self.weights, self.ways = Learner(self.options, run.ways).network.initial(), run.ways
