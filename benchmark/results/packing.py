"""Small integers as short text, which keeps a result file to a few kilobytes."""

import base64
import binascii

import numpy as np


def _width(bound: int) -> int:
    return max(1, (bound - 1).bit_length())


def pack(values: np.ndarray, bound: int) -> str:
    """Base64 of values in 0..bound-1, each in the fewest bits that hold any, most significant first."""
    bits = (np.asarray(values, np.int64).reshape(-1, 1) >> np.arange(_width(bound))[::-1]) & 1
    return base64.b64encode(np.packbits(bits.astype(np.uint8)).tobytes()).decode()


def unpack(text: str, count: int, bound: int) -> np.ndarray:
    width = _width(bound)
    try:
        raw = base64.b64decode(text, validate=True)
    except binascii.Error:
        raise ValueError("is not base64") from None
    if len(raw) != (count * width + 7) // 8:
        raise ValueError(f"does not hold {count:,} values")
    bits = np.unpackbits(np.frombuffer(raw, np.uint8), count=count * width).reshape(count, width)
    values = bits @ (1 << np.arange(width)[::-1])
    if values.max() >= bound:
        raise ValueError(f"holds {values.max()}, but the largest possible value is {bound - 1}")
    return values
