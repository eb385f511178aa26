"""Regenerate the shipped episode hashes: `python -m fewdiv.leaderboard.make_episode_hashes [CELEBA_LABELS]`.

It covers the data whose labels need no images, CelebA if the folder of its label files is given, and
every official data set in FEWDIV_HOME, whole or in part. Hashes that it cannot compute here are kept.
"""

import json
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from fewdiv.data import room
from fewdiv.data.catalog import catalog, is_available, open_store
from fewdiv.data.labels import Labels
from fewdiv.data.official_labels import labels_without_images
from fewdiv.files import write_atomically
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import declared_suites

from .episode_hashes import GRIDS, HASHES_FORMAT, HASHES_PATH, WHOLE, Expected, hash_key, shipped_hashes
from .settings import RANKED_SEEDS, STANDARD_SHOTS


def compute_hashes(data: str, copy: str, labels: Labels) -> dict[str, str]:
    suites = [suite for suite in declared_suites().values() if suite.data == data]
    return {
        hash_key(suite.name, suite.version, copy, shots, seed): " ".join(
            Expected.of(suite_episodes(suite, labels, seed=seed, shots=shots))
        )
        for suite, shots, seed in product(suites, STANDARD_SHOTS, RANKED_SEEDS["paper"])
    }


def _copies(celeba: Path | None) -> Iterator[tuple[str, str, Labels]]:
    for name in (*GRIDS, "celeba") if celeba else GRIDS:
        yield name, WHOLE, labels_without_images(name, celeba)
    for name in catalog():
        if name not in GRIDS and is_available(name):
            store = open_store(name)
            yield name, store.info.fingerprint if store.info.partial else WHOLE, store.labels


def main(celeba: Path | None = None) -> None:
    hashes = dict(shipped_hashes()["episodes"])
    for copy in _copies(celeba):
        for key, value in compute_hashes(*copy).items():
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
