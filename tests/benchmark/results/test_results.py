import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toy import Centroid, make_toy

import fewdiv
from fewdiv.tasks.codes import pack, unpack
from fewdiv.tasks.episodes import suite_episodes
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
        ({"format": 5}, "newer fewdiv"),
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
    (first,) = fewdiv.evaluate("pixel-ridge", "toy", episodes=9)
    first.path.write_text("{")
    assert fewdiv.evaluate("pixel-ridge", "toy", episodes=9)[0].predictions == first.predictions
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


@pytest.mark.parametrize("suite", ["toy", "toy-single", "toy-and"])
def test_a_results_own_table_has_a_row_an_episode(suite):
    store = make_toy()
    (result,) = fewdiv.evaluate(Centroid, suite, episodes=30, shots=2)
    episodes = suite_episodes(get_suite(suite), store.labels, count=30, shots=2)
    frame = fewdiv.load_result(result.path).to_pandas()
    assert frame.task.tolist() == [episode["task"] for episode in episodes.records()]
    assert frame.accuracy.tolist() == (100 * (result.predicted() == episodes.query_labels).mean(1)).tolist()
    for task, factors in zip(frame.task, frame.factors, strict=True):
        assert factors == tuple(name for name in ("red", "green") if name in task)
    # Another copy of the data might name its levels otherwise.
    make_toy(salt=1)
    assert result.to_pandas().task.tolist() == [task.replace("=", "=#") for task in frame.task]


def test_task_codes_must_name_levels_that_exist():
    make_toy()
    (result,) = fewdiv.evaluate(Centroid, "toy-single", episodes=1)
    # Green, the second factor, has two levels.
    result.path.write_text(json.dumps(json.loads(result.path.read_text()) | {"tasks": pack([1, 0, 2], 3)}))
    with pytest.raises(fewdiv.InputError, match="field 'tasks': names a factor or a level"):
        fewdiv.load_result(result.path)


def test_a_result_on_a_users_set_is_never_taken_for_one_of_ours():
    make_toy("cards")
    (result,) = fewdiv.evaluate(Centroid, "cards", episodes=1)
    fields = json.loads(result.path.read_text())
    earlier = result.path.with_name("earlier.json")
    earlier.write_text(
        json.dumps({name: fields[name] for name in fields.keys() - {"own_data"}} | {"format": 1})
    )
    for loaded in map(fewdiv.load_result, (result.path, earlier)):
        assert loaded.declared_suite is None and loaded.find_suite().is_custom
    assert result.model_copy(update={"own_data": False}).declared_suite.group == "extra"


def test_a_factor_may_have_any_name():
    make_toy()
    (result,) = fewdiv.evaluate(Centroid, "toy", episodes=1)
    question = "How red is it?\n" * 20
    renamed = json.loads(result.path.read_text()) | {"factors": [[question, 3], ["green", 2]]}
    result.path.write_text(json.dumps(renamed))
    assert fewdiv.load_result(result.path).task_factors() == [(question, "green")]
