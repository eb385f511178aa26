"""Few-shot direct adaptation: the baseline with no training."""

from fewdiv import AdaptingMethod, Run, TrainingData
from fewdiv.toolkit import Learner


class Fsda(AdaptingMethod):
    """Few-shot direct adaptation (Cui et al., 2025, arXiv 2503.09679).

    The four-block network is adapted to each episode from its random start, as MAML's would be.
    """

    def fit(self, data: TrainingData, run: Run) -> None:
        self.weights = Learner(self.options, run.ways).network.initial()
        self.ways = run.ways
