"""How the network learns a task, and the gradient of the query loss through that."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from ...contract.options import MAX_IMAGE_SIZE, Count, Options, Rate, Steps
from ..heads import adapted_linear_scores, centroid_scores, one_hot, ridge_scores
from .blocks import Parameters, Patches
from .network import BODY, Body, Classifier, Network

# On the CPU, tasks are batched only while their activations stay in the cache.
CPU_PIXELS_AT_ONCE = 82_000
# Ridge regresses onto 0 and 1, too narrow a range for logits.
RIDGE_LOGIT_SCALE = 8.0


@dataclass(kw_only=True)
class AdaptationOptions(Options):
    """The defaults are the published settings."""

    image_size: Annotated[int, Field(ge=16, le=MAX_IMAGE_SIZE)] = 84
    width: Count = 32
    learner: Literal["maml", "fomaml", "anil", "protonet", "ridge"] = "maml"
    # "batch" normalises queries by their own statistics, which is transductive; "support" is inductive.
    norm: Literal["batch", "support"] = "batch"
    inner_steps: Steps = 5
    inner_lr: Rate = 0.05


class Learner:
    """Images are [tasks, count, 3, H, W], labels [tasks, count], and `flat` is laid out by `network`."""

    def __init__(self, options: AdaptationOptions, ways: int) -> None:
        self.options, self.network = options, Network(options.image_size, options.width, ways)
        self._adapts_body = options.learner in ("maml", "fomaml")

    @torch.no_grad()
    def predict(self, flat: Tensor, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        scores = []
        for images, targets, queries in self._chunks(support, self._targets(labels, flat), query):
            parameters = self.network.per_task(flat, len(images))
            if self._adapts_body:
                adapted, _ = self._adapt(parameters, images, targets, keep=False)
                scores.append(self._query_pass(adapted, images, queries).logits)
            else:
                features = torch.cat([body.features for body in self._embed(parameters, images, queries)], 1)
                scores.append(self._head(features, targets, *parameters[BODY:]))
        return torch.cat(scores)

    @torch.no_grad()
    def meta_gradient(
        self, flat: Tensor, support: Tensor, labels: Tensor, query: Tensor, query_labels: Tensor
    ) -> Tensor:
        """Of the mean query cross-entropy after adaptation."""
        differentiate = self._through_adaptation if self._adapts_body else self._through_head
        total = torch.zeros_like(flat)
        targets, answers = self._targets(labels, flat), self._targets(query_labels, flat)
        for chunk in self._chunks(support, targets, query, answers):
            tasks = len(chunk[0])
            total += self.network.summed(differentiate(self.network.per_task(flat, tasks), *chunk), tasks)
        return total / len(support)

    def _targets(self, labels: Tensor, flat: Tensor) -> Tensor:
        return one_hot(labels, self.network.ways, flat.dtype)

    def _chunks(self, support: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
        pixels = support.shape[1] * support.shape[3] * support.shape[4]
        tasks = len(support) if support.is_cuda else max(1, CPU_PIXELS_AT_ONCE // pixels)
        return zip(*(tensor.split(tasks) for tensor in (support, *others)), strict=True)

    def _adapt(
        self, parameters: Parameters, support: Tensor, targets: Tensor, keep: bool
    ) -> tuple[Parameters, list[Classifier]]:
        patches, passes = Patches(support), []
        for _ in range(self.options.inner_steps):
            step = Classifier(patches, parameters, support.shape[1])
            parameters = self._descend(parameters, step.gradient(targets))
            if keep:
                passes.append(step)
        return parameters, passes

    def _descend(self, start: Parameters, gradient: Parameters) -> Parameters:
        return list(torch._foreach_add(start, gradient, alpha=-self.options.inner_lr))

    def _query_patches(self, support: Tensor, query: Tensor) -> Patches:
        if self.options.norm == "batch":
            return Patches(query)
        return Patches(torch.cat([support, query], 1), reference=support.shape[1])

    def _query_pass(self, parameters: Parameters, support: Tensor, query: Tensor) -> Classifier:
        return Classifier(self._query_patches(support, query), parameters, query.shape[1])

    def _through_adaptation(
        self, parameters: Parameters, support: Tensor, targets: Tensor, query: Tensor, answers: Tensor
    ) -> Parameters:
        adapted, passes = self._adapt(parameters, support, targets, keep=self.options.learner == "maml")
        gradient = self._query_pass(adapted, support, query).gradient(answers)
        # An SGD step has the Jacobian I - lr * H, so the inner loop is undone with one product a step.
        while passes:
            gradient = self._descend(gradient, passes.pop().hessian_times(gradient))
        return gradient

    def _embed(self, parameters: Parameters, support: Tensor, query: Tensor) -> list[Body]:
        """Passes whose features, joined, are those of the support and then of the queries."""
        apart = [Body(Patches(support), parameters)] if self.options.norm == "batch" else []
        return [*apart, Body(self._query_patches(support, query), parameters)]

    def _head(self, features: Tensor, targets: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        options, (tasks, shots, ways) = self.options, targets.shape
        episode = features[:, :shots], targets, features[:, shots:]
        if options.learner == "protonet":
            return centroid_scores(*episode) / features.shape[-1] ** 0.5
        if options.learner == "ridge":
            return RIDGE_LOGIT_SCALE * ridge_scores(*episode)
        head = weight.view(tasks, ways, -1), bias.view(tasks, 1, ways)
        return adapted_linear_scores(*episode, *head, options.inner_steps, options.inner_lr)

    def _through_head(
        self, parameters: Parameters, support: Tensor, targets: Tensor, query: Tensor, answers: Tensor
    ) -> Parameters:
        bodies = self._embed(parameters, support, query)
        leaves = [
            tensor.detach().requires_grad_() for tensor in (*parameters[BODY:], *(b.features for b in bodies))
        ]
        with torch.enable_grad():
            scores = self._head(torch.cat(leaves[2:], 1), targets, *leaves[:2])
            loss = -(scores.log_softmax(-1) * answers).sum() / answers.shape[1]
            g_weight, g_bias, *g_features = torch.autograd.grad(loss, leaves, materialize_grads=True)
        by_body = [body.backward(g) for body, g in zip(bodies, g_features, strict=True)]
        return [*(torch.stack(parts).sum(0) for parts in zip(*by_body, strict=True)), g_weight, g_bias]
