"""Keys of stored work.

What work will read is known only once it has run. So a *stem* hashes its code and arguments, and its *key*
adds what it read. The folder `reads/STEM` lists what each earlier run with that stem read.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..errors import InputError
from ..files import write_atomically
from ..versioned import load_versioned
from .code_hash import CodeHash
from .process_state import numerics
from .reads import Reads, are_unchanged
from .seeding import reseed

READS_FORMAT = 1


class _StoredReads(BaseModel):
    format: int = READS_FORMAT
    reads: Reads


def stage_key(*parts: Any) -> str:
    """The stem of work that `parts` describe."""
    # Seeding and torch's settings decide a stage's numbers as much as its own code does.
    return CodeHash(reseed, numerics(), parts).hexdigest


def key_with(stem: str, reads: Reads) -> str:
    if not reads:
        return stem
    return hashlib.sha256(json.dumps([stem, reads], sort_keys=True).encode()).hexdigest()


def remember_reads(cache: Path, stem: str, reads: Reads) -> str:
    """Store what work has read, for `current_keys` to find, and return its key."""
    key = key_with(stem, reads)
    if reads:
        write_atomically(
            _reads_folder(cache, stem) / f"{key[:32]}.json", json.dumps(vars(_StoredReads(reads=reads)))
        )
    return key


def current_keys(cache: Path, stem: str, values: Mapping[str, str]) -> Iterator[tuple[str, Reads]]:
    """The keys under which this work may be stored and still be right, each with what it read."""
    yield stem, {}
    for path in sorted(_reads_folder(cache, stem).glob("*.json")):
        try:
            reads = load_versioned(
                path, _StoredReads, newest=READS_FORMAT, kind="list of reads", fix=""
            ).reads
        except InputError:
            continue  # a miss costs only time
        if are_unchanged(reads, values):
            yield key_with(stem, reads), reads


def record_path(cache: Path, name: str, key: str) -> Path:
    return cache / f"{re.sub(r'[^A-Za-z0-9_-]', '', name)}-{key[:32]}.safetensors"


def _reads_folder(cache: Path, stem: str) -> Path:
    return cache / "reads" / stem[:32]
