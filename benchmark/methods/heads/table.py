"""The table of shipped heads, and finding a head by its name or as `FILE.py:NAME`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from ...errors import InputError, unknown
from ...identity.reads import recording
from ...toolkit.choose import choose_by_shape
from ...toolkit.heads import (
    centroid_scores,
    cosine_scores,
    knn_scores,
    logistic_scores,
    ridge_scores,
    standardised_scores,
)
from ...toolkit.sparse import sparse_scores
from ...toolkit.tim import tim_scores
from ..loaded import load_code
from .head import DEFAULT_HEAD, Head

# To add one, write its function as `docs/heads.md` says, and list it here.
HEADS: dict[str, Callable[..., Tensor]] = {
    "ridge": ridge_scores,
    "logistic": logistic_scores,
    "centroid": centroid_scores,
    "cosine": cosine_scores,
    "knn": knn_scores,
    "standardised": standardised_scores,
    "sparse": sparse_scores,
    "choose": choose_by_shape,
    "tim": tim_scores,
}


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
