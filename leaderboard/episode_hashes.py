"""The hashes of the standard episodes, shipped so that a result can be checked without its data."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewdiv.results.result import Result
from fewdiv.tasks.episodes import Episodes

from .settings import Setting

HASHES_FORMAT = 1
HASHES_PATH = Path(__file__).with_name("episode_hashes.json")
# Episodes hang on labels alone, so every whole copy of a data set has the same. A part goes by fingerprint.
WHOLE = "whole"
# Their labels need no files.
GRIDS = ("room", "shapes3d", "mpi3d")


class Expected(NamedTuple):
    episodes: str
    tasks: str

    @classmethod
    def of(cls, episodes: Episodes) -> "Expected":
        return cls(episodes.sha256, tasks_digest(episodes.tasks, episodes.factor_sizes))


def tasks_digest(codes: np.ndarray, factors: list[tuple[str, int]]) -> str:
    return hashlib.sha256(json.dumps([factors, codes.tolist()]).encode()).hexdigest()[:16]


def hash_key(suite: str, version: int, copy: str, shots: int, seed: int) -> str:
    return f"{suite}/v{version}/{copy}/{shots}-shot/seed-{seed}"


@cache
def shipped_hashes() -> dict:
    return json.loads(HASHES_PATH.read_bytes())


def shipped_fingerprint(data: str) -> str | None:
    """Known only for data that fewdiv renders itself."""
    return shipped_hashes()["fingerprints"].get(data)


def shipped_expectation(result: Result) -> Expected | None:
    if result.split != "test" or Setting.of(result).shape_changes:
        return None
    copy = result.data_fingerprint if result.partial else WHOLE
    key = hash_key(result.suite, result.suite_version, copy, result.shots, result.seed)
    found = shipped_hashes()["episodes"].get(key)
    return Expected(*found.split()) if found else None
