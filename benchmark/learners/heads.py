"""Learners that adapt only a head to each episode, while meta-training changes the whole network."""

from dataclasses import dataclass

from torch import Tensor, nn

from ..contract.options import Rate, Steps
from ..toolkit.heads import adapted_linear_scores, centroid_scores, ridge_scores
from .base import MetaLearner, MetaOptions


class ProtoNet(MetaLearner):
    """Prototypical networks (Snell et al., 2017): minus the squared distance to each class's mean."""

    @dataclass(kw_only=True)
    class Options(MetaOptions):
        logit_scale: Rate = 0.1  # Multiplies the squared distances.

    presets = {"quick": {"logit_scale": 1.0}}

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        scores = centroid_scores(self.features(support), self.targets(labels), self.features(query))
        return self.options.logit_scale * scores


class Ridge(MetaLearner):
    """R2-D2 (Bertinetto et al., 2019): ridge regression on the support, differentiated through."""

    @dataclass(kw_only=True)
    class Options(MetaOptions):
        penalty: Rate = 0.1  # Ridge's, relative to the spread of the support's features.
        logit_scale: Rate = 8.0  # Multiplies the outputs, since 0 to 1 is too narrow a range for logits.

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        episode = self.features(support), self.targets(labels), self.features(query)
        return self.options.logit_scale * ridge_scores(*episode, self.options.penalty)


class Anil(MetaLearner):
    """ANIL (Raghu et al., 2020): MAML whose inner steps change only the linear head."""

    @dataclass(kw_only=True)
    class Options(MetaOptions):
        inner_steps: Steps = 5  # The gradient steps on each episode's support.
        inner_lr: Rate = 0.05  # The learning rate of those steps.

    presets = {"quick": {"inner_lr": 0.5}}

    def build(self) -> None:
        self.head = linear_head(self)

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        episode = self.features(support), self.targets(labels), self.features(query)
        steps, rate = self.options.inner_steps, self.options.inner_lr
        return adapted_linear_scores(*episode, self.head.weight, self.head.bias, steps, rate)


def linear_head(learner: MetaLearner) -> nn.Linear:
    """Make the published Xavier-uniform head. After a warm start it is zero, as noise would undo that."""
    head = nn.Linear(learner.length, learner.ways)
    nn.init.xavier_uniform_(head.weight, gain=0 if learner.warm_start else 1)
    nn.init.zeros_(head.bias)
    return head
