import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toy import Centroid, make_toy

import fewdiv
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.packing import pack, unpack
from fewdiv.tasks.suites import get_suite


@given(st.integers(1, 5000), st.lists(st.integers(0, 10**6), min_size=1))
def test_packing_round_trips(bound, numbers):
    values = np.array(numbers) % bound
    assert (unpack(pack(values, bound), len(values), bound) == values).all()


def test_the_harness_scores_what_a_plain_loop_does(room):
    (result,) = fewdiv.evaluate(Centroid, "room-object")
    episodes, accuracies = suite_episodes(get_suite("room-object"), room.labels).records(), []
    for episode in episodes:
        support, query = (room.images(np.array(episode[part])).mean((1, 2)) for part in ("support", "query"))
        means = np.stack([support[np.array(episode["support_labels"]) == way].mean(0) for way in (0, 1)])
        guesses = np.linalg.norm(query[:, None] - means, axis=-1).argmin(1)
        accuracies.append(100 * (guesses == episode["query_labels"]).mean())
    low, high = stats.t.interval(0.95, 999, scale=stats.sem(accuracies))
    assert (result.accuracy, result.ci95) == pytest.approx((np.mean(accuracies), (high - low) / 2), abs=0.02)
    named = [tuple(part.split("=")[0] for part in e["task"].split(" vs ")[0].split(",")) for e in episodes]
    assert result.task_factors() == named
    assert result.path.stat().st_size < 5000 and fewdiv.load_result(result.path) == result


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "newer fewdiv"),
        ({"accuracy": "high"}, "field 'accuracy'"),
        ({"predictions": "AAAA"}, "field 'predictions'"),
        ({"tasks": "!"}, "field 'tasks'"),
        ({"episodes": 10**9}, "episodes must be"),
    ],
)
def test_a_bad_file_is_named_with_its_field(change, message):
    make_toy()
    path = fewdiv.evaluate(Centroid, "toy", episodes=9)[0].path
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(fewdiv.InputError, match=message) as caught:
        fewdiv.load_result(path)
    assert str(path) in str(caught.value)


def test_a_damaged_result_is_computed_again(capsys):
    make_toy()
    (first,) = fewdiv.evaluate(Centroid, "toy", episodes=9)
    first.path.write_text("{")
    assert fewdiv.evaluate(Centroid, "toy", episodes=9)[0].predictions == first.predictions
    assert "damaged" in capsys.readouterr().err


def test_partial_results_are_marked_and_kept_apart():
    make_toy()
    (whole,) = fewdiv.evaluate(Centroid, "toy", episodes=9)
    make_toy(copies=19, partial=True)
    (part,) = fewdiv.evaluate(Centroid, "toy", episodes=9)
    assert (whole.partial, part.partial) == (False, True) and "partial" in part.path.name
    assert fewdiv.load_result(whole.path) == whole and whole.data_fingerprint != part.data_fingerprint


def test_the_pandas_view():
    make_toy()
    frame = fewdiv.evaluate(Centroid, "toy", seeds=[0, 1], shots="1,2", episodes=3).to_pandas()
    assert frame[["seed", "shots"]].to_numpy().tolist() == [[0, 1], [0, 2], [1, 1], [1, 2]]
