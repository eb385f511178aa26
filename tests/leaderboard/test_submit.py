import re

import pytest
from helpers import run_cli
from leaderboard_cells import seeds_by_row
from synthetic_results import edit, elsewhere, make_result, make_runs, of_release, save_all

from fewdiv.methods.registry import find_method
from fewdiv.methods.scaffold import scaffold
from fewdiv.results.result import load_result


@pytest.fixture
def idea(work, results, monkeypatch):
    """A submission that is taken to pass `check`, which would fit it twice at each `submit`."""
    monkeypatch.setattr("fewdiv.runs.check.check_method", lambda method, overrides: [])
    return work / scaffold("idea")


def current_code():
    return {"code_sha256": find_method("idea").code_sha256}


def held(folder):
    return [
        load_result(path) for path in sorted(folder.rglob("*.json")) if path.stem not in ("smoke", "options")
    ]


def test_gathers_what_can_be_ranked_and_says_what_is_missing(idea, results):
    never = [{"budget": "smoke"}, {"split": "val"}, {"count": 9}, {"overrides": {"steps": 1}}]
    stale = make_result("idea", seed=1, day=-1, code_sha256="e" * 64)
    save_all([make_result("idea"), make_result("other"), stale], results)
    save_all([make_result("idea", day=1, **change) for change in never], results)
    code, out, _ = run_cli("submit", "idea")
    assert code == 0 and out.count("Left out 1") == 5
    assert [result.model_dump() for result in held(idea)] == [make_result("idea").model_dump()]
    assert "fewdiv eval --method idea --suite room-object --budget quick --shots 5 --seeds 1\n" in out
    assert "--suite room-object,room-scene --budget quick --shots 5,10 --seeds 0-1" in out
    assert run_cli("verify", idea).code == 0


def test_a_whole_entry_lacks_nothing_and_a_second_submit_changes_nothing(idea, results):
    save_all(make_runs("idea", [0.7, 0.8]) + make_runs("idea", [0.7, 0.8], shots=10), results)
    first = run_cli("submit", "idea")
    assert "holds 8 result(s)" in first.out and "Nothing is missing" in first.out
    before = held(idea)
    assert run_cli("submit", idea) == first and held(idea) == before


def test_newer_code_replaces_older_results_and_loses_none(idea, results):
    save_all(make_runs("idea", [0.7, 0.8]), idea / "results")
    save_all([make_result("idea", day=1, code_sha256="e" * 64)], results)
    assert "Moved 4 result(s)" in run_cli("submit", "idea").out
    assert [result.code_sha256[0] for result in held(idea)] == ["e"]
    assert len(held(results / "replaced")) == 4


def test_the_code_as_it_is_now_wins_over_a_later_trial(idea, results):
    save_all([make_result("idea", day=1)], results)
    assert "Warning: the quick results are of other code" in run_cli("submit", "idea").out
    current = current_code()["code_sha256"]
    save_all([make_result("idea", code_sha256=current)], results)
    assert "Warning" not in run_cli("submit", "idea").out
    assert [result.code_sha256 for result in held(idea)] == [current]


def test_copies_of_one_data_set_do_not_overwrite_each_other(idea, work):
    copies = [make_result("idea", **elsewhere("celeba-hair", "celeba", c, partial=True)) for c in "ab"]
    save_all(copies, work / "runs")
    run_cli("submit", "idea", "--results", "runs")
    assert len(held(idea)) == 2


def test_suites_of_one_name_do_not_overwrite_each_other(idea, results):
    save_all(make_runs("idea", [0.7], **elsewhere("mine", "mine")), results)
    run_cli("submit", "idea")
    assert len(held(idea)) == 2 and run_cli("verify", idea).code == 0


def test_reusing_a_result_does_not_change_the_submission(idea, results):
    (path,) = save_all([make_result("idea")], results)
    run_cli("submit", "idea")
    before = held(idea)
    edit(path, reused="2027-01-01T00:00:00Z")
    assert "Moved" not in run_cli("submit", "idea").out and held(idea) == before


def test_a_new_revision_leaves_the_earlier_results_as_they_are(idea, results):
    save_all([make_result("idea")], results)
    run_cli("submit", "idea")
    (earlier,) = held(idea)
    manifest = idea / "submission.toml"
    manifest.write_text(re.sub(r"(?m)^revision.*", "", manifest.read_text()) + "\nrevision = 2\n")
    code, _, err = run_cli("submit", "idea")
    assert code == 2 and "of revision 1: submission.toml declares revision 2" in err
    save_all([make_result("idea", 0.8, revision=2, **current_code())], results)
    assert "holds 1 result(s) of revision 2" in run_cli("submit", "idea").out
    assert held(idea)[0] == earlier and held(idea)[1].revision == 2
    assert run_cli("verify", idea).code == 0


def test_same_behaviour_joins_the_rows_across_edits_and_upgrades(idea, results):
    runs = make_runs("idea", [0.7, 0.8], ["room-object"], **of_release("0.3"))
    for folder in (results, idea / "results"):
        save_all(runs, folder)
    (idea / "smoke.json").write_text("{")
    for seed in (2, 3):
        with (idea / "method.py").open("a") as file:
            file.write(f"Idea.edit = {seed}\n")
        save_all([make_result("idea", seed=seed, day=seed, **current_code())], results)
        assert seeds_by_row() == {"idea": seed, "idea (not submitted)": 1}
        out = run_cli("submit", "idea", "--same-behaviour").out
        assert not any(word in out for word in ("Warning", "Left out", "Moved"))
        assert seeds_by_row() == {"idea": seed + 1} and run_cli("verify", idea).code == 0


def test_same_behaviour_holds_for_runs_that_are_made_later(idea, results):
    save_all([make_result("idea")], idea / "results")
    assert "Warning" not in run_cli("submit", "idea", "--same-behaviour").out
    save_all([make_result("idea", seed=1, day=1, **current_code())], results)
    assert seeds_by_row() == {"idea": 2}


@pytest.mark.parametrize(
    ("options", "named"), [({"steps": 10}, "does not repeat"), ({"fit_images": 3}, "the option fit_images")]
)
def test_same_behaviour_is_refused_if_the_results_contradict_it(idea, results, options, named):
    save_all([make_result("idea", 0.7, options=options)], idea / "results")
    before = held(idea)
    save_all([make_result("idea", 0.8, day=1, **current_code())], results)
    code, _, err = run_cli("submit", "idea", "--same-behaviour")
    assert code == 2 and named in err and held(idea) == before


def test_a_seed_is_added_to_a_method_that_an_earlier_release_shipped(idea, results):
    runs = make_runs("idea", [0.7, 0.8], ["room-object"], by_revision=True, **of_release("0.3"))
    save_all(runs, idea / "results")
    save_all([make_result("idea", seed=2, day=1, **current_code())], results)
    assert "holds 3 result(s)" in run_cli("submit", "idea").out
    assert [result.model_dump() for result in held(idea)[:2]] == [run.model_dump() for run in runs]
    assert run_cli("verify", idea).code == 0


def test_results_of_an_edited_preset_are_not_taken_for_current(idea, results):
    save_all([make_result("idea", options={"fit_images": 3}, **current_code())], results)
    assert "Warning: the quick results" in run_cli("submit", "idea").out


@pytest.mark.parametrize("fields", [{"inputs": {"w.pt": "a" * 64}}, {"handed_in": True}], ids=str)
def test_what_a_reviewer_could_not_rerun_is_refused(idea, results, fields):
    save_all([make_result("idea", **fields)], results)
    code, _, err = run_cli("submit", "idea")
    assert code == 2 and f"field '{next(iter(fields))}'" in err and not held(idea)


def test_a_method_that_fails_check_is_refused(work, results):
    folder = work / scaffold("idea")
    (folder / "method.py").write_text(
        "import torch, fewdiv\n"
        "class Idea(fewdiv.Method):\n"
        "    def predict(self, support, labels, query):\n"
        "        return torch.rand(*query.shape[:2], 2)\n"
    )
    save_all([make_result("idea")], results)
    code, out, err = run_cli("submit", "idea")
    assert (
        code == 1 and "failed  nothing carries over between calls" in out and "Nothing was submitted" in err
    )
    assert not held(folder)


def test_out_receives_the_whole_submission(idea, results, work):
    save_all([make_result("idea")], results)
    assert "`--out checkout/idea`" in run_cli("submit", "idea", "--out", "checkout").err
    assert run_cli("submit", "idea", "--out", "checkout/idea").code == 0
    assert "1 submission(s) and 1 result(s)" in run_cli("verify", "checkout/idea").out


def test_out_receives_results_that_only_the_submission_holds(idea, work):
    save_all([make_result("idea")], idea / "results")
    assert run_cli("submit", "idea", "--out", "checkout/idea").code == 0
    assert (len(held(work / "checkout")), len(held(idea))) == (1, 1)


def test_the_installed_package_is_never_written_to(results, shipped, work):
    scaffold("base").rename(shipped / "base")
    save_all([make_result("base")], results)
    run_cli("submit", "base")
    assert (len(held(shipped)), len(held(work / "submissions" / "base"))) == (0, 1)


@pytest.mark.parametrize(
    ("method", "named"), [("idea", "smoke budget"), ("idae", "'idea'"), ("a.py:A", "fewdiv new")]
)
def test_nothing_to_submit(idea, results, method, named):
    save_all([make_result("idea", budget="smoke")], results)
    code, _, err = run_cli("submit", method)
    assert code == 2 and named in err and not (idea / "results").exists()
