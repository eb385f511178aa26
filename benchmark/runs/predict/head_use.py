"""Seeing whether a method's own `classify` or `predict` uses the head that its options name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from ...contract.method import Method
from ...contract.options import plain_options
from ...errors import InputError
from ...methods.feature_method import FeatureMethod
from ...methods.heads.options import intercepting
from ...methods.heads.table import is_plug_in
from ..plan.setup import Setup


class HeadUse:
    """Calls `method.classify` or `method.predict`. A chosen head takes the place of one that ignores it."""

    def __init__(self, setup: Setup, method: Method, own: Callable[[Tensor, Tensor, Tensor], Tensor]) -> None:
        self._setup, self._method, self._score = setup, method, own
        self._head: Any = getattr(setup.options, "head", None)
        self._is_watching = isinstance(method, FeatureMethod) and is_plug_in(self._head)
        self._is_ignored = False

    def __call__(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        if not self._is_watching:
            return self._score(support, labels, query)
        self._is_watching, self._is_ignored = False, True
        with intercepting(self._method, type(self._method.options), ["head"], self._read_head):
            scores = self._score(support, labels, query)
        if not (self._is_ignored and self._setup.chose_head):
            return scores
        if self._score == self._method.predict:
            raise InputError(
                f"{self._setup.source.name} has its own predict, which ignores the head '{self._head}'. "
                "Have it call `self.classify`, or leave out that option."
            )
        self._score = partial(FeatureMethod.classify, self._method)  # type: ignore[arg-type]
        return self._score(support, labels, query)

    def _read_head(self, _: str) -> Any:
        self._is_ignored = False
        return self._head

    def result_fields(self) -> dict[str, dict[str, Any]]:
        """A result's `options` and `overrides`, which name a head only if it gave the scores."""
        options, overrides = plain_options(self._setup.options), self._setup.overrides
        if self._is_ignored and self._setup.chose_head:
            overrides["head"] = self._head  # even the default one departs from the method
        elif self._is_ignored:
            del options["head"]
        return {"options": options, "overrides": overrides}
