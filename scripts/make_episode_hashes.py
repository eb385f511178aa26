"""Regenerate the shipped episode hashes: `python scripts/make_episode_hashes.py [CELEBA_LABELS]`.

It covers the data whose labels need no images, CelebA if the folder of its label files is given, and
every official data set in FEWDIV_HOME, whole or in part. Hashes that it cannot compute here are kept.
"""

import json
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from fewdiv.data import room
from fewdiv.data.catalog import catalog, grids, is_available, open_store
from fewdiv.data.importer import labels_without_images
from fewdiv.data.labels import Labels
from fewdiv.data.store import is_own
from fewdiv.files import write_atomically
from fewdiv.leaderboard.reading.audit import (
    HASHES_FORMAT,
    HASHES_PATH,
    WHOLE,
    Expected,
    hash_key,
    shipped_hashes,
)
from fewdiv.leaderboard.rows.settings import RANKED_SEEDS, STANDARD_SHOTS
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import declared_suites

SHOTS = (1, *STANDARD_SHOTS)  # the backbones are shipped at one shot too


def compute_hashes(data: str, copy: str, labels: Labels) -> dict[str, str]:
    """Hash the episodes of every suite on one copy of a data set, at these shots and the ranked seeds."""
    suites = [suite for suite in declared_suites().values() if suite.data == data]
    hashes = {}
    for suite, shots, seed in product(suites, SHOTS, RANKED_SEEDS["paper"]):
        if shots < suite.fewest_shots:
            continue
        episodes = suite_episodes(suite, labels, seed=seed, shots=shots)
        hashes[hash_key(suite.name, suite.version, copy, shots, seed)] = " ".join(Expected.of(episodes))
    return hashes


def _copies(celeba: Path | None) -> Iterator[tuple[str, str, Labels]]:
    """Each data set's name, the name of its copy, and its labels."""
    for name in grids():
        yield name, WHOLE, labels_without_images(name)
    if celeba:
        yield "celeba", WHOLE, labels_without_images("celeba", celeba)
    for name in catalog():
        if name in grids() or not is_available(name) or is_own(name):
            continue
        store = open_store(name)
        copy = store.info.fingerprint if store.info.partial else WHOLE
        yield name, copy, store.labels


def main(celeba: Path | None = None) -> None:
    hashes = dict(shipped_hashes()["episodes"])
    for data, copy, labels in _copies(celeba):
        for key, value in compute_hashes(data, copy, labels).items():
            if hashes.setdefault(key, value) != value:
                sys.exit(f"The episodes of {key} have changed. Undo that, or give the suite a new version.")
    content = {
        "format": HASHES_FORMAT,
        "fingerprints": {room.NAME: open_store(room.NAME).info.fingerprint},
        "episodes": dict(sorted(hashes.items())),
    }
    write_atomically(HASHES_PATH, json.dumps(content, indent=1) + "\n")
    print(f"{HASHES_PATH}: {len(hashes)} sets of episodes")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
