"""Result files with real episodes and made-up predictions."""

import json
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np

from fewdiv.counter import derive_seed
from fewdiv.data.room import room_labels
from fewdiv.leaderboard.reading.audit import shipped_fingerprint
from fewdiv.results.result import Result, score_fields
from fewdiv.tasks.episodes import EpisodeKey, suite_episodes
from fewdiv.tasks.suites import get_suite

ROOM_SUITES = "room-object", "room-scene"
AWKWARD = "=é_&%|<b>x</b>[red]$#中"

_labels = cache(room_labels)
_query_labels = cache(EpisodeKey.query_labels)


@cache
def room_episodes(suite, seed=0, shots=5, split="test", count=None):
    return suite_episodes(get_suite(suite), _labels(), seed=seed, shots=shots, split=split, count=count)


def make_result(
    method, chance=0.7, on="room-object", seed=0, shots=5, split="test", count=None, day=0, **fields
):
    """Each query is right with probability `chance`. Methods share their luck, as real ones do."""
    episodes = room_episodes(on, seed, shots, split, count)
    right = np.random.default_rng(derive_seed(on, seed, shots)).random(episodes.query_labels.shape) < chance
    fingerprint = shipped_fingerprint("room")
    plain = {
        "method": method,
        "budget": "quick",
        "supervised": False,
        "transductive": False,
        "external_data": [],
        "options": {"steps": 10} | fields.get("overrides", {}),
        "overrides": {},
        "data": "room",
        "data_fingerprint": fingerprint,
        "train_data": "room",
        "train_fingerprint": fingerprint,
        "partial": False,
        "code_sha256": "c" * 64,
        "versions": {"torch": "2"},
        "device": "cpu",
        "threads": 1,
        "fit_device": "cpu",
        "fit_threads": 1,
        "fit_seconds": 10.0,
        "test_seconds": 1.0,
        "created": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day),
    }
    plain |= episodes.result_fields()
    # `fields` may name another suite, whose queries have other labels.
    key = Result.model_construct(**plain | fields).episode_key
    truth = _query_labels(key, len(episodes))
    return Result(**plain | score_fields(np.where(right, truth, 1 - truth), key) | fields)


def of_release(release, code="1"):
    """The fields that a result of an earlier release has once it is read."""
    return {"upgraded_from": release, "code_sha256": code * 64}


def elsewhere(suite, data, fingerprint="d", **fields):
    """The fields of a result on data that is not here."""
    prints = dict.fromkeys(["data_fingerprint", "train_fingerprint"], fingerprint * 64)
    return {"suite": suite, "data": data, "train_data": data, **prints, **fields}


def make_runs(method, chances, suites=ROOM_SUITES, **fields):
    """A seed for each of `chances`, on each suite."""
    return [
        make_result(method, chance, suite, seed, **fields)
        for suite in suites
        for seed, chance in enumerate(chances)
    ]


def save_all(results, folder):
    start = len(list(folder.glob("*.json")))
    return [result.save(folder / f"{number}.json").path for number, result in enumerate(results, start)]


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def write_submission(folder, **fields):
    """Its code must never be run."""
    folder.mkdir(parents=True)
    (folder / "method.py").write_text("raise SystemExit('submitted code was run')\n")
    plain = {"format": 1, "name": folder.name, "title": "T", "description": "D", "entry": "method.py:M"}
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in (plain | fields).items()]
    (folder / "submission.toml").write_text("".join(lines))
    return folder
