import pytest
from helpers import REPOSITORY

from fewdiv.data.importer import labels_without_images
from fewdiv.leaderboard.reading.audit import (
    WHOLE,
    Expected,
    hash_key,
    shipped_expectation,
    shipped_fingerprint,
    shipped_hashes,
)
from fewdiv.leaderboard.reading.sources import gather
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import group_suites


# Released episodes. If one of these changes, undo the change or declare a new suite version.
@pytest.mark.parametrize(
    "suite",
    [suite for suite in group_suites("challenge") if suite.data != "cards"],
    ids=lambda suite: suite.name,
)
def test_the_challenges_golden_hashes(suite):
    episodes = suite_episodes(suite, labels_without_images(suite.data))
    shipped = shipped_hashes()["episodes"][hash_key(suite.name, suite.version, WHOLE, 5, 0)]
    assert Expected.of(episodes) == tuple(shipped.split())


def test_every_challenge_and_photo_suite_has_hashes_for_the_standard_runs():
    for suite in group_suites("challenge") + group_suites("photos"):
        keys = {
            hash_key(suite.name, suite.version, WHOLE, shots, seed) for shots in (5, 10) for seed in range(4)
        }
        assert keys <= shipped_hashes()["episodes"].keys()


def test_every_shipped_result_can_be_checked_without_its_data():
    results = gather().shipped
    without_hash = {(each.suite, each.shots, each.seed) for each in results if not shipped_expectation(each)}
    assert results and without_hash == set()


def test_the_shipped_hashes_are_current(room, monkeypatch):
    assert shipped_fingerprint("room") == room.info.fingerprint
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")
    monkeypatch.setattr("make_episode_hashes.SHOTS", [10])
    monkeypatch.setattr("make_episode_hashes.RANKED_SEEDS", {"paper": [3]})
    from make_episode_hashes import compute_hashes

    hashes = compute_hashes("shapes3d", WHOLE, labels_without_images("shapes3d"))
    assert len(hashes) == 3 and hashes.items() <= shipped_hashes()["episodes"].items()
