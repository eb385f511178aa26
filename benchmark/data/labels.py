"""Everything about a data set but its pixels. Episodes are drawn from this alone."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..counter import permutation
from ..errors import unknown

Split = Literal["test", "val"]
MAX_VAL_IMAGES = 20_000
LABELS_FILE = "labels.npz"


def parse_split(name: str) -> Split:
    if name not in ("test", "val"):
        raise unknown("split", name, ("test", "val"))
    return "test" if name == "test" else "val"


@dataclass(frozen=True)
class Factor:
    """A way in which images vary, such as hue, and the names of its levels."""

    name: str
    levels: tuple[str, ...]

    @classmethod
    def numbered(cls, name: str, count: int) -> "Factor":
        return cls(name, tuple(str(level) for level in range(count)))


@dataclass(frozen=True, eq=False)
class Labels:
    """A data set's factor levels and splits. `train`, `val` and `test` are ascending source rows."""

    factors: tuple[Factor, ...]
    values: np.ndarray  # [rows, factors]; -1 where an image has no label
    train: np.ndarray
    val: np.ndarray  # a part of `train`
    test: np.ndarray
    names: np.ndarray | None = None  # file names, where the source has them
    groups: np.ndarray | None = None  # each row's, if an episode's support and queries must not share one

    def rows(self, split: Split) -> np.ndarray:
        return self.test if split == "test" else self.val

    def columns(self, names: Sequence[str]) -> list[int]:
        """The columns of the named factors, in the data set's order, which decides the partitions."""
        known = [factor.name for factor in self.factors]
        for name in names:
            if name not in known:
                raise unknown("factor", name, known)
        return sorted(known.index(name) for name in names)

    def image_names(self, rows: np.ndarray) -> list:
        """File names, or else row numbers, nested like `rows`."""
        return (rows if self.names is None else self.names[rows]).tolist()

    def digest(self) -> str:
        sha = hashlib.sha256(json.dumps([(f.name, f.levels) for f in self.factors]).encode())
        for array in (self.values, self.train, self.val, self.test):
            sha.update(str(array.shape).encode())
            sha.update(array.astype("<i4").tobytes())
        if self.names is not None:
            sha.update(json.dumps(self.names.tolist()).encode())
        if self.groups is not None:
            sha.update(b"groups" + self.groups.astype("<i4").tobytes())
        return sha.hexdigest()


def choose_val(train: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """A fixed fifth of the rows `train`, 20,000 at most.

    With `groups` (one for each of `train`) it is made of whole groups, and at least one.
    """
    target = min(len(train) // 5, MAX_VAL_IMAGES)
    if groups is None:
        return np.sort(train[permutation(len(train), "val")[:target]])
    return np.sort(train[_whole_groups(groups, target, "val")])


def _whole_groups(groups: np.ndarray, target: int, *key: str) -> np.ndarray:
    """A mask of at most `target` rows, made of groups in a fixed random order. It has at least one group."""
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = permutation(len(sizes), *key)
    fitting = int(np.searchsorted(np.cumsum(sizes[order]), target, side="right"))
    return np.isin(group_of_row, order[: max(1, fitting)])


def equal_width_bins(numbers: np.ndarray, bins: int) -> np.ndarray:
    """Each number's bin, of `bins` between their minimum and maximum. NaN gets -1."""
    numbers = numbers.astype(np.float64)
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    span = high - low if high > low else 1
    levels = np.minimum(np.floor((numbers - low) * bins / span), bins - 1)
    return np.nan_to_num(levels, nan=-1).astype(np.int32)


def grid_values(factors: tuple[Factor, ...]) -> np.ndarray:
    """Every combination of levels, [rows, factors]. The last factor changes fastest."""
    shape = [len(factor.levels) for factor in factors]
    return np.indices(shape, dtype=np.int32).reshape(len(shape), -1).T


def grid_labels(name: str, factors: tuple[Factor, ...], train: int, test: int) -> Labels:
    """Labels for a data set whose rows are the grid of its factors, split by one fixed shuffle."""
    values = grid_values(factors)
    order = permutation(len(values), "split", name)
    train_rows = np.sort(order[:train])
    test_rows = np.sort(order[train : train + test])
    return Labels(factors, values, train_rows, choose_val(train_rows), test_rows)


def labels_split_by_group(
    name: str,
    factors: tuple[Factor, ...],
    values: np.ndarray,
    groups: np.ndarray,
    *,
    train_only: np.ndarray | None = None,
    names: np.ndarray | None = None,
) -> Labels:
    """Labels with a fixed quarter of the rows tested. No group is on both sides of a split, `val` included.

    `groups` has one entry for each row. The rows of the mask `train_only` are neither in `val` nor tested.
    """
    rows = np.arange(len(values))
    free = rows if train_only is None else rows[~train_only]
    tested = _whole_groups(groups[free], len(rows) // 4, "split", name)
    test, untested = free[tested], free[~tested]
    return Labels(
        factors, values, np.setdiff1d(rows, test), choose_val(untested, groups[untested]), test, names
    )
