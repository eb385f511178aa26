"""A query with no answer counts as wrong, and its share stands beside the accuracy wherever that is shown."""

import csv
import io
import json

import numpy as np
import pytest
from helpers import run_cli
from leaderboard_cells import only_table
from synthetic_results import edit, make_result, room_episodes, save_all

import fewdiv
from fewdiv.data.room import room_labels
from fewdiv.results.result import Result, score_fields, unanswered_text
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import get_suite


def shy_result(skipped, seed=0):
    """Right on all but the first `skipped` of each episode's ten queries."""
    episodes = room_episodes("room-object", seed, count=20)
    predicted = episodes.query_labels.copy()
    predicted[:, :skipped] = -1
    return make_result("shy", seed=seed, count=20, **score_fields(predicted, episodes.key))


@pytest.mark.parametrize("ways", [2, 3, 4])
def test_a_file_keeps_which_queries_were_unanswered(ways, work):
    episodes = suite_episodes(get_suite("room-object-single"), room_labels(), ways=ways, count=20)
    base = make_result("shy", count=20).model_copy(update=episodes.result_fields())
    predicted = np.random.default_rng(0).integers(-1, ways, (20, ways * 5))
    fields = dict(base) | score_fields(predicted, episodes.key)
    loaded = fewdiv.load_result(Result(**fields).save(work / "shy.json").path)
    assert (loaded.predicted() == predicted).all() and loaded.unanswered == (predicted < 0).sum()
    assert loaded.accuracy == pytest.approx(100 * (predicted == episodes.query_labels).mean())


def test_a_file_counts_its_unanswered_queries_as_wrong():
    answered, shy = (json.loads(shy_result(skipped).file_text()) for skipped in (0, 1))
    assert (answered["unanswered"], shy["unanswered"], shy["accuracy"]) == (0, 20, 90)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"unanswered": 1}, "unanswered"),
        ({"unanswered": 0}, "predictions"),
        ({"format": 2}, "predictions"),
        ({"accuracy": 100.0}, "accuracy"),
    ],
)
def test_verify_rescores_them(change, field, work):
    path = shy_result(2).save(work / "shy.json").path
    assert run_cli("verify", path).code == 0
    edit(path, **change)
    code, out, err = run_cli("verify", path)
    assert code != 0 and f"field '{field}'" in out + err


def test_the_leaderboard_and_the_report_show_their_share(results):
    save_all([shy_result(1, 0), shy_result(4, 1), make_result("bold", count=20)], results)
    cells = {
        method: (cell["value"], cell["unanswered_percent"]) for (method, _), cell in only_table().items()
    }
    assert cells["shy"] == (75, 25) and cells["bold"][1] == 0
    shown = {
        kind: run_cli("leaderboard", "--view", "accuracy", "--format", kind).out
        for kind in ("table", "markdown", "latex", "csv")
    }
    rows = csv.DictReader(io.StringIO(shown.pop("csv")))
    assert {row["method"]: row["unanswered_percent"] for row in rows} == {"shy": "25.0", "bold": "0.0"}
    for text in shown.values():
        assert text.replace("\\%", "%").count("(25.0% unanswered)") == 1 and "counts as wrong" in text

    assert "(25.0% unanswered)" in run_cli("report", "shy", "--suite", "room-object", "--worst", 0).out
    arguments = "report", "bold", "--against", "shy", "--suite", "room-object", "--worst", 0
    assert "(10.0% unanswered)" in run_cli(*arguments).out
    overall = json.loads(run_cli(*arguments, "--json").out)["reports"][0]["overall"]
    assert (overall["unanswered_percent"], overall["against_unanswered_percent"]) == (0, pytest.approx(10))


def test_a_share_is_never_rounded_to_none_or_all():
    shares = [unanswered_text(percent).removesuffix(" unanswered") for percent in (0.01, 99.99, 100)]
    assert shares == ["under 0.1%", "over 99.9%", "100.0%"]
