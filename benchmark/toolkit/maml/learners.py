"""How the network learns a task, and the gradient of the query loss through that."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from ...contract.options import MAX_IMAGE_SIZE, Count, Options, Rate, Steps
from ...devices import Precision
from ..heads import adapted_linear_scores, centroid_scores, one_hot, ridge_scores
from .blocks import Parameters, Patches
from .network import BODY, Body, Classifier, Network

# On the CPU, tasks are batched only while their activations stay in the cache.
CPU_PIXELS_AT_ONCE = 82_000
# Ridge regresses onto 0 and 1, too narrow a range for logits.
RIDGE_LOGIT_SCALE = 8.0


@dataclass(kw_only=True)
class AdaptationOptions(Options):
    """How the network is adapted to an episode. The defaults are the published settings.

    Example:
        >>> AdaptationOptions(image_size=32, learner="anil").inner_steps
        5
    """

    # The side of the images that the learner sees.
    image_size: Annotated[int, Field(ge=16, le=MAX_IMAGE_SIZE)] = 84
    # The channels of each of the network's four blocks.
    width: Count = 32
    # maml and fomaml (first order) adapt the whole network; anil, protonet and ridge only its head.
    learner: Literal["maml", "fomaml", "anil", "protonet", "ridge"] = "maml"
    # batch normalises queries by their own statistics, which is transductive; support is inductive.
    norm: Literal["batch", "support"] = "batch"
    # The gradient steps on each episode's support.
    inner_steps: Steps = 5
    # The learning rate of those steps.
    inner_lr: Rate = 0.05


class Learner:
    """Adapts the four-block network to many tasks at once, and differentiates through that.

    Images are [tasks, count, 3, H, W] and labels [tasks, count]. `flat` is the network's parameters
    before adaptation, as `network` lays them out.

    Args:
        options: The network's size and the kind of adaptation.
        ways: The classes of a task.
        precision: With "bfloat16", the convolutions multiply in that format, and all else stays as it is.

    Example:
        >>> learner = Learner(AdaptationOptions(image_size=16), ways=2)
        >>> support, query = torch.rand(2, 3, 4, 3, 16, 16)
        >>> labels = torch.tensor([[0, 0, 1, 1]] * 3)
        >>> learner.predict(learner.network.initial(), support, labels, query).shape
        torch.Size([3, 4, 2])
    """

    def __init__(self, options: AdaptationOptions, ways: int, precision: Precision = "float32") -> None:
        self.options = options
        self.network = Network(options.image_size, options.width, ways)
        self._product_dtype = torch.bfloat16 if precision == "bfloat16" else None
        self._adapts_body = options.learner in ("maml", "fomaml")

    @torch.no_grad()
    def predict(self, flat: Tensor, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        """The queries' scores [tasks, queries, ways] after adaptation to the support."""
        chunks = self._chunks(support, self._targets(labels, flat), query)
        return torch.cat([self._scores(flat, *chunk) for chunk in chunks])

    @torch.no_grad()
    def meta_gradient(
        self, flat: Tensor, support: Tensor, labels: Tensor, query: Tensor, query_labels: Tensor
    ) -> Tensor:
        """The gradient by `flat` of the queries' mean cross-entropy after adaptation."""
        differentiate = self._through_adaptation if self._adapts_body else self._through_head
        targets = self._targets(labels, flat)
        query_targets = self._targets(query_labels, flat)
        total = torch.zeros_like(flat)
        for chunk in self._chunks(support, targets, query, query_targets):
            tasks = len(chunk[0])
            gradients = differentiate(self.network.per_task(flat, tasks), *chunk)
            total += self.network.summed(gradients, tasks)
        return total / len(support)

    def _targets(self, labels: Tensor, flat: Tensor) -> Tensor:
        return one_hot(labels, self.network.ways, flat.dtype)

    def _chunks(self, support: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
        tasks, count, _, height, width = support.shape
        if support.is_cpu:
            tasks = max(1, CPU_PIXELS_AT_ONCE // (count * height * width))
        return zip(*(tensor.split(tasks) for tensor in (support, *others)), strict=True)

    def _scores(self, flat: Tensor, support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        parameters = self.network.per_task(flat, len(support))
        if self._adapts_body:
            adapted, _ = self._adapt(parameters, support, targets, keep_passes=False)
            return self._query_pass(adapted, support, query).logits
        features = torch.cat([body.features for body in self._embed(parameters, support, query)], dim=1)
        return self._head(features, targets, *parameters[BODY:])

    def _adapt(
        self, parameters: Parameters, support: Tensor, targets: Tensor, keep_passes: bool
    ) -> tuple[Parameters, list[Classifier]]:
        patches = self._patches(support)
        passes = []
        for _ in range(self.options.inner_steps):
            support_pass = Classifier(patches, parameters, support.shape[1])
            parameters = self._descend(parameters, support_pass.gradient(targets))
            if keep_passes:
                passes.append(support_pass)
        return parameters, passes

    def _descend(self, start: Parameters, gradient: Parameters) -> Parameters:
        return list(torch._foreach_add(start, gradient, alpha=-self.options.inner_lr))

    def _patches(self, images: Tensor, counted: int | None = None) -> Patches:
        return Patches(images, counted, self._product_dtype)

    def _query_patches(self, support: Tensor, query: Tensor) -> Patches:
        if self.options.norm == "batch":
            return self._patches(query)
        return self._patches(torch.cat([support, query], dim=1), counted=support.shape[1])

    def _query_pass(self, parameters: Parameters, support: Tensor, query: Tensor) -> Classifier:
        return Classifier(self._query_patches(support, query), parameters, query.shape[1])

    def _through_adaptation(
        self, parameters: Parameters, support: Tensor, targets: Tensor, query: Tensor, query_targets: Tensor
    ) -> Parameters:
        second_order = self.options.learner == "maml"
        adapted, passes = self._adapt(parameters, support, targets, keep_passes=second_order)
        gradient = self._query_pass(adapted, support, query).gradient(query_targets)
        # An SGD step has the Jacobian I - lr * H, so the inner loop is undone with one product a step.
        while passes:
            gradient = self._descend(gradient, passes.pop().hessian_times(gradient))
        return gradient

    def _embed(self, parameters: Parameters, support: Tensor, query: Tensor) -> list[Body]:
        """Passes whose features, joined, are those of the support and then of the queries."""
        patches = [self._query_patches(support, query)]
        if self.options.norm == "batch":
            patches.insert(0, self._patches(support))
        return [Body(each, parameters) for each in patches]

    def _head(self, features: Tensor, targets: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        options = self.options
        tasks, support_size, ways = targets.shape
        episode = features[:, :support_size], targets, features[:, support_size:]
        if options.learner == "protonet":
            return centroid_scores(*episode) / features.shape[-1] ** 0.5
        if options.learner == "ridge":
            return RIDGE_LOGIT_SCALE * ridge_scores(*episode)
        layer = weight.view(tasks, ways, -1), bias.view(tasks, 1, ways)
        return adapted_linear_scores(*episode, *layer, options.inner_steps, options.inner_lr)

    def _through_head(
        self, parameters: Parameters, support: Tensor, targets: Tensor, query: Tensor, query_targets: Tensor
    ) -> Parameters:
        """Autograd differentiates the head, which is cheap, and the blocks take it from there."""
        bodies = self._embed(parameters, support, query)
        head = [tensor.detach().requires_grad_() for tensor in parameters[BODY:]]
        features = [body.features.detach().requires_grad_() for body in bodies]
        with torch.enable_grad():
            scores = self._head(torch.cat(features, dim=1), targets, *head)
            loss = -(scores.log_softmax(-1) * query_targets).sum() / query_targets.shape[1]
            g_weight, g_bias, *g_features = torch.autograd.grad(loss, head + features, materialize_grads=True)
        by_pass = [body.backward(g) for body, g in zip(bodies, g_features, strict=True)]
        g_body = [torch.stack(parts).sum(0) for parts in zip(*by_pass, strict=True)]
        return [*g_body, g_weight, g_bias]
