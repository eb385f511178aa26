"""Result files with real episodes and made-up predictions."""

import json
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np

from fewdiv.counter import derive_seed
from fewdiv.data.room import room_labels
from fewdiv.leaderboard.episode_hashes import shipped_fingerprint
from fewdiv.results.packing import pack
from fewdiv.results.result import Result, episode_accuracies, task_count
from fewdiv.results.statistics import mean_and_ci95
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import get_suite

ROOM_SUITES = "room-object", "room-scene"
AWKWARD = "=é_&%|<b>x</b>[red]$#中"

_labels = cache(room_labels)


@cache
def room_episodes(suite, seed=0, shots=5, split="test", count=None):
    return suite_episodes(get_suite(suite), _labels(), seed=seed, shots=shots, split=split, count=count)


def make_result(
    method, chance=0.7, on="room-object", seed=0, shots=5, split="test", count=None, day=0, **fields
):
    """Each query is right with probability `chance`. Methods share their luck, as real ones do."""
    episodes = room_episodes(on, seed, shots, split, count)
    right = np.random.default_rng(derive_seed(on, seed, shots)).random(episodes.query_labels.shape) < chance
    name = fields.get("suite", on)
    key = episodes.key.of(name, 1, fields.get("train_data", "room"), split, 2, shots, 5, seed)
    truth = episodes.query_labels if name == on else key.query_labels(len(episodes))
    predicted = np.where(right, truth, 1 - truth)
    accuracy, ci95 = mean_and_ci95(episode_accuracies(predicted, key))
    factors = episodes.factor_sizes
    fingerprint = shipped_fingerprint("room")
    plain = {"method": method, "suite": on, "suite_version": 1, "split": split, "budget": "quick"}
    plain |= {"ways": 2, "shots": shots, "queries": 5, "seed": seed, "episodes": len(episodes)}
    plain |= {"accuracy": accuracy, "ci95": ci95, "episodes_sha256": episodes.sha256, "partial": False}
    plain |= {"supervised": False, "transductive": False, "external_data": [], "code_sha256": "c" * 64}
    plain |= {"options": {"steps": 10} | fields.get("overrides", {}), "overrides": {}}
    plain |= {"data": "room", "data_fingerprint": fingerprint}
    plain |= {"train_data": "room", "train_fingerprint": fingerprint}
    plain |= {
        "device": "cpu",
        "threads": 1,
        "fit_device": "cpu",
        "fit_threads": 1,
        "versions": {"torch": "2"},
    }
    plain |= {"fit_seconds": 10.0, "test_seconds": 1.0, "factors": factors, "predictions": pack(predicted, 2)}
    plain["tasks"] = pack(episodes.tasks, task_count(factors, 2))
    plain["created"] = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)
    return Result(**plain | fields)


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
