"""The integers that stand for tasks in a result file, and their packing into short text.

With factors i and j and their levels a and b, a task's code is
    pair:    one number, the place of (i, j, a, b) among all such tasks; 0 with a single factor
    others:  the task's factors, and then as many combinations of their levels as it has classes
"""

import base64
import binascii
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .kinds import DERIVED_KINDS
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


def _width(bound: int) -> int:
    """The fewest bits that hold any value below `bound`."""
    return max(1, (bound - 1).bit_length())


def pack(values: np.ndarray, bound: int) -> str:
    """Base64 of values from 0 to `bound` - 1, which keeps a result file to a few kilobytes."""
    bits = (np.asarray(values, np.int64).reshape(-1, 1) >> np.arange(_width(bound))[::-1]) & 1
    return base64.b64encode(np.packbits(bits.astype(np.uint8)).tobytes()).decode()


def unpack(text: str, count: int, bound: int) -> np.ndarray:
    """The `count` values that `pack` was given. A ValueError says what is wrong with other text."""
    bit_count = count * _width(bound)
    try:
        packed = base64.b64decode(text, validate=True)
    except binascii.Error:
        raise ValueError("is not base64") from None
    if len(packed) != (bit_count + 7) // 8:
        raise ValueError(f"does not hold {count:,} values")
    bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=bit_count)
    highest, *lower = bits.reshape(count, _width(bound)).T
    values = highest.astype(np.int64)
    for bit in lower:  # numpy's product of integer matrices is slow
        values = 2 * values + bit
    if values.max() >= bound:
        raise ValueError(f"holds {values.max()}, but the largest possible value is {bound - 1}")
    return values
