"""The integers that stand for tasks in a result file.

With factors i and j and their levels a and b, a task's code is
    pair:    one number, the place of (i, j, a, b) among all such tasks; 0 with a single factor
    others:  the task's factors, and then as many combinations of their levels as it has classes
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .kinds import DERIVED_KINDS
from .packing import pack, unpack
from .task import PairCodes, Task, TaskKind

# A leaderboard reads hundreds of results of a few suites.
_pair_codes = lru_cache(maxsize=32)(PairCodes)


class TaskCoding(NamedTuple):
    """What gives codes their meaning."""

    kind: TaskKind
    levels: tuple[int, ...]  # how many each factor has
    ways: int

    def tasks(self, codes: np.ndarray) -> list[Task]:
        if self.kind != "pair":
            return [DERIVED_KINDS[self.kind].task(code) for code in codes.tolist()]
        if len(self.levels) == 1:
            return [Task((0,), ())] * len(codes)
        return [_pair_codes(self.levels, self.ways).task(code) for code in codes.tolist()]

    def factors(self, codes: np.ndarray) -> np.ndarray:
        """The places of each task's factors, [episodes, factors of a task]."""
        if self.kind != "pair":
            return codes[:, : DERIVED_KINDS[self.kind].factor_count]
        if len(self.levels) == 1:
            return np.zeros((len(codes), 1), np.int64)
        numbering = _pair_codes(self.levels, self.ways)
        return np.array(numbering.pairs)[np.searchsorted(numbering.first_codes, codes, side="right") - 1]

    @property
    def bound(self) -> int:
        """Every number in a code is below this."""
        if self.kind != "pair":
            return max(len(self.levels), *self.levels)
        if len(self.levels) == 1:
            return 1
        return _pair_codes(self.levels, self.ways).count

    def pack(self, codes: np.ndarray) -> str:
        return pack(codes, self.bound)

    def unpack(self, text: str, episodes: int) -> np.ndarray:
        """A code for each episode. A ValueError says what is wrong with the text."""
        if self.kind == "pair":
            return unpack(text, episodes, self.bound)
        shape = episodes, 1 + self.ways, DERIVED_KINDS[self.kind].factor_count
        codes = unpack(text, math.prod(shape), self.bound).reshape(shape)
        factors, levels = codes[:, :1], codes[:, 1:]
        if factors.max() >= len(self.levels) or (levels >= np.array(self.levels)[factors]).any():
            raise ValueError("names a factor or a level that field 'factors' does not have")
        return codes.reshape(episodes, -1)
