"""Small integers as short text, which keeps a result file to a few kilobytes."""

import base64
import binascii

import numpy as np


def _bit_places(bound: int) -> np.ndarray:
    """The places of the fewest bits that hold any value below `bound`, most significant first."""
    width = max(1, (bound - 1).bit_length())
    return np.arange(width)[::-1]


def pack(values: np.ndarray, bound: int) -> str:
    """Base64 of values from 0 to `bound` - 1, each in the fewest bits that hold any."""
    column = np.asarray(values, np.int64).reshape(-1, 1)
    bits = (column >> _bit_places(bound)) & 1
    packed = np.packbits(bits.astype(np.uint8))
    return base64.b64encode(packed.tobytes()).decode()


def unpack(text: str, count: int, bound: int) -> np.ndarray:
    """The `count` values that `pack` was given. A ValueError says what is wrong with other text."""
    places = _bit_places(bound)
    bit_count = count * len(places)
    try:
        packed = base64.b64decode(text, validate=True)
    except binascii.Error:
        raise ValueError("is not base64") from None
    if len(packed) != (bit_count + 7) // 8:
        raise ValueError(f"does not hold {count:,} values")
    bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=bit_count)
    highest, *lower = bits.reshape(count, len(places)).T
    values = highest.astype(np.int64)
    for bit in lower:  # numpy's product of integer matrices is slow
        values = 2 * values + bit
    if values.max() >= bound:
        raise ValueError(f"holds {values.max()}, but the largest possible value is {bound - 1}")
    return values
