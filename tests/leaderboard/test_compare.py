import json

import numpy as np
import pytest
from helpers import run_cli
from scipy import stats
from synthetic_results import AWKWARD, elsewhere, make_result, make_runs, save_all, write_submission


def comparisons(*arguments):
    code, out, err = run_cli("compare", *arguments, "--json")
    assert code == 0, err
    return json.loads(out)["comparisons"]


def test_pairs_the_seeds_that_both_have(results):
    a, b = make_runs("a", [0.8, 0.85, 0.78, 0.5]), make_runs(AWKWARD, [0.7, 0.72, 0.71])
    save_all(a + b, results)
    first, _, overall = comparisons("a", AWKWARD)
    expected = stats.ttest_rel([run.accuracy for run in a[:3]], [run.accuracy for run in b[:3]])
    assert (first["suite"], first["seeds"], overall["suite"]) == ("room-object", [0, 1, 2], "Overall")
    assert first["p_value"] == pytest.approx(expected.pvalue)
    assert first["difference"] + first["ci95"] == pytest.approx(expected.confidence_interval().high)
    gaps = np.concatenate([a[seed].episode_accuracies() - b[seed].episode_accuracies() for seed in range(3)])
    assert first["effect_size"] == pytest.approx(gaps.mean() / gaps.std(ddof=1))
    text = run_cli("compare", AWKWARD, "a").out
    assert AWKWARD in text and "a is better" in text and f"{-first['difference']:.2f}" in text


def test_one_seed_speaks_of_these_fits_only(results):
    save_all([make_result("a", 0.8), make_result("b", 0.7)], results)
    assert comparisons("a", "b")[0]["covers"] == "episodes"
    text = run_cli("compare", "a", "b").out
    assert "a is better (these fits)" in text and " <0.001 " in text
    assert "cannot tell" in run_cli("compare", "a", "a").out


def test_sides_by_path_variant_and_class(results, work):
    save_all([make_result("A", 0.8), make_result("A", 0.7, overrides={"steps": 1})], results)
    save_all([make_result("A", 0.7, code_sha256="e" * 64)], work / "old")
    gap = comparisons("A", "A[steps=1]")[0]["difference"]
    assert gap > 5 and comparisons("idea.py:A", "old")[0]["difference"] == gap


def test_two_folders_of_one_method_are_called_by_their_paths(work):
    save_all([make_result("A", 0.7)], work / "runs/before")
    save_all([make_result("A", 0.8, code_sha256="e" * 64)], work / "runs/after")
    text = run_cli("compare", "runs/before", "runs/after").out
    assert "runs/before" in text and "runs/after is better" in text
    code, _, err = run_cli("compare", "runs/before", "runs/later")
    assert code == 2 and "runs/later does not exist" in err


def test_a_name_covers_shipped_and_own_results(results, shipped):
    save_all([make_result("base")], write_submission(shipped / "base") / "results")
    save_all([make_result("base", on="room-scene", code_sha256="e" * 64), *make_runs("mine", [0.8])], results)
    assert [each["b"] for each in comparisons("mine", "base")] == ["base", "base (yours)"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seeds (0 for a, 1 for b)"),
        ({"budget": "paper"}, "budget (quick for a, paper for b)"),
        ({"shots": 10}, "shots (5 for a, 10 for b)"),
        ({"episodes_sha256": "0" * 64}, "the episodes' hash"),
        ({"on": "room-scene"}, "tested factors (object_hue of 10 levels, "),
        (elsewhere("mine", "mine", "e"), "data (mine dddddddd for a, mine eeeeeeee for b)"),
        (elsewhere("other", "other"), "suite (mine for a, other for b)"),
    ],
)
def test_unlike_results_are_not_compared_and_what_differs_is_named(results, change, named):
    fields = elsewhere("mine", "mine")
    far = make_result("a", seed=3, budget="long")
    save_all([far, make_result("a", **fields), make_result("b", **fields | change)], results)
    code, _, err = run_cli("compare", "a", "b")
    assert code == 2 and "share no episodes" in err and f"differ in {named}" in err and ";" not in err


def test_no_interval_claims_a_training_done_elsewhere(results):
    save_all(make_runs("a", [0.9, 0.9], fitted_elsewhere=True) + make_runs("b", [0.7, 0.7]), results)
    first = comparisons("a", "b")[0]
    assert (first["covers"], first["fitted_elsewhere"]) == ("episodes", ["a"])
    _, out, err = run_cli("compare", "a", "b")
    assert "a is better (these fits)" in out and "a was fitted outside fewdiv" in err


def test_unknown_methods(results, work):
    save_all([make_result("alpha")], results)
    write_submission(work / "idle")
    assert "Did you mean 'alpha'" in run_cli("compare", "alpha", "alhpa").err
    assert "idle has no results yet" in run_cli("compare", "alpha", "idle").err
