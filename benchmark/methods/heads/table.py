"""The table of shipped heads, finding a head by its name or as `FILE.py:NAME`, and calling it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from torch import Tensor

from ...contract.faults import blaming
from ...errors import InputError, RunError, unknown
from ...identity.reads import Reads, recording
from ...toolkit import heads
from ...toolkit.choose import choose_by_shape
from ..loaded import load_code

# The type of the option `head`. Its default may also name a head that the class's own `classify` computes.
HeadName = Annotated[str, "a head's name, or FILE.py:NAME"]
DEFAULT_HEAD = "ridge"
# The one argument that a head shares with the method's options.
PENALTY = "penalty"
_PLAIN = type(None), bool, int, float, str, tuple, Path
# To add one, write its function as `docs/heads.md` says, and list it here.
HEADS: dict[str, Callable[..., Tensor]] = {
    "ridge": heads.ridge_scores,
    "logistic": heads.logistic_scores,
    "centroid": heads.centroid_scores,
    "cosine": heads.cosine_scores,
    "knn": heads.knn_scores,
    "standardised": heads.standardised_scores,
    "sparse": heads.sparse_scores,
    "choose": choose_by_shape,
    "tim": heads.tim_scores,
}


@dataclass(frozen=True)
class Head:
    """A head's function, with what loading it read and the option that sets each of its arguments."""

    name: str
    function: Callable[..., Any]
    reads: Reads = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=lambda: {PENALTY: PENALTY})

    @property
    def transductive(self) -> bool:
        return bool(getattr(self.function, "transductive", False))

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """The arguments that options can set: those after the first three that have a plain default."""
        return plain_parameters(self.function, skipped=3)

    def scores(self, support: Tensor, labels: Tensor, query: Tensor, options: Any) -> Tensor:
        """Scores [E, Q, ways] from features of any shape and number format."""
        if not getattr(self.function, "keeps_shape", False):
            support = support.flatten(2)
            query = query.flatten(2)
        settings = {}
        for parameter in self.parameters:
            if parameter.name in self.options:
                settings[parameter.name] = getattr(options, self.options[parameter.name], parameter.default)
        targets = heads.one_hot(labels)
        with blaming(f"The head {self.name}", "scoring"):
            scores = self.function(support.float(), targets, query.float(), **settings)
        wanted = [*query.shape[:2], targets.shape[2]]
        if (shape := list(getattr(scores, "shape", []))) != wanted:
            raise RunError(
                f"The head {self.name} returned a {type(scores).__name__} of shape {shape}. Return scores "
                f"[episodes, queries, ways], here {wanted}."
            )
        return scores


def plain_parameters(function: Callable[..., Any], skipped: int = 0) -> list[inspect.Parameter]:
    """List a function's arguments that have a plain default, after the first `skipped`."""
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    return [each for each in parameters if isinstance(each.default, _PLAIN)]


def is_plug_in(name: object) -> bool:
    """Whether this names a head of the table or of a file, and not one that a method computes itself."""
    return isinstance(name, str) and (name in HEADS or ".py" in name)


def loaded_head(options: Any) -> Head | None:
    """The head that these options were extended for, if they were."""
    return getattr(options, "loaded_head", None)


def head_of(options: Any) -> Head:
    """The head that a feature method's options choose."""
    # A subclass's Options need not extend ours.
    name = getattr(options, "head", DEFAULT_HEAD)
    loaded = loaded_head(options)
    return loaded if loaded and loaded.name == name else find_head(name)


def find_head(name: object, folder: Path | None = None) -> Head:
    """Look a head up, or load it from its file, whose path starts at `folder` or else the working one."""
    if not isinstance(name, str):
        raise InputError(f'A head is given by its name, or as "FILE.py:NAME", and not as {name!r}.')
    if name in HEADS:
        return Head(name, HEADS[name])
    if not is_plug_in(name):
        raise InputError(f"{unknown('head', name, HEADS)} For your own, write FILE.py:NAME.")
    with recording() as reads:
        function = load_code(str(folder / name) if folder else name)
    if not _takes_an_episode(function):
        raise InputError(
            f"{name} is not a head. Make it a function of (support, targets, query), with a default for "
            "any other argument."
        )
    return Head(name, function, reads)


def _takes_an_episode(function: Any) -> bool:
    try:
        inspect.signature(function).bind("support", "targets", "query")
    except (TypeError, ValueError):
        return False
    return not isinstance(function, type)
