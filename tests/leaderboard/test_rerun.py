import re
from pathlib import Path

import pytest
from helpers import run_cli
from synthetic_results import edit, elsewhere, make_result, save_all
from toy import Centroid, make_toy

import fewdiv
from fewdiv.leaderboard.submitting.verify import Rerun, judge
from fewdiv.leaderboard.submitting.verify import rerun as rerun_results
from fewdiv.methods.scaffold import scaffold
from fewdiv.results.result import Diversity
from fewdiv.tasks.codes import pack


@pytest.fixture
def result(room, shipped):
    """A real one, inside its submission. Each fit leaves a mark in `fits.txt`."""
    code = scaffold("idea") / "method.py"
    mark = "        open('fits.txt', 'a').write('x')\n        images = "
    code.write_text(code.read_text().replace("        images = ", mark))
    (made,) = fewdiv.evaluate(
        "idea", "room-object", budget="smoke", device="cpu", out=code.parent / "results"
    )
    return made


def rerun(*arguments):
    return run_cli("verify", "submissions/idea", "--rerun", "--device", "cpu", *arguments)


def test_a_rerun_fits_again_and_leaves_the_cache_alone(result, home, work):
    before = set(home.rglob("*"))
    code, out, _ = rerun()
    assert code == 0 and "100.00% of predictions the same (tolerance: none)" in out
    assert (work / "fits.txt").read_text() == "xx" and set(home.rglob("*")) == before


def test_only_a_rerun_catches_predictions_copied_from_the_labels(result):
    edit(
        result.path,
        predictions=pack(result.episode_key.query_labels(result.episodes), 2),
        accuracy=100,
        ci95=0,
    )
    assert run_cli("verify", "submissions/idea").code == 0
    code, out, _ = rerun()
    assert code == 1 and "field 'predictions' differs" in out
    edit(result.path, device="another")
    code, out, _ = rerun()
    assert code == 1 and "more than 3 points" in out
    assert rerun("--tolerance", 50).code == 0


@pytest.mark.parametrize("field", ["device", "fit_device"])
def test_a_processor_known_by_name_alone_need_not_repeat_exactly(result, field):
    edit(result.path, **{field: result.device.partition(",")[0] + ")"})
    code, out, _ = rerun()
    assert code == 0 and "100.00% of predictions the same (tolerance: 3" in out


def test_a_rerun_catches_a_hidden_override(result):
    edit(result.path, options=result.options | {"fit_images": 5})
    code, out, _ = rerun()
    assert code == 1 and "field 'options'" in out


def test_a_rerun_goes_by_revision(result):
    edit(result.path, options={}, code_sha256="e" * 64)
    assert rerun().code == 0
    manifest = Path("submissions/idea/submission.toml")
    manifest.write_text(re.sub(r"(?m)^revision.*", "", manifest.read_text()) + "\nrevision = 2\n")
    code, out, _ = rerun()
    assert code == 2 and "Not rerun: 1 result(s) of revision 1 of idea, whose code is at revision 2" in out


def test_a_suite_is_checked_and_rerun_with_the_factors_that_it_had(work, shipped):
    make_toy()
    fewdiv.evaluate(Centroid, "toy", episodes=20, out="runs")
    make_toy(test_factors=("blue", "noise"), replace=True)
    (path,) = work.glob("runs/*/*/*.json")
    assert "confirmed in 1" in run_cli("verify", path).out
    (again,) = rerun_results([fewdiv.load_result(path)], Centroid, "cpu")
    assert (again.problem, again.agreement) == (None, 100)


@pytest.mark.parametrize(
    ("score", "tolerance", "agrees"),
    [(0.8, None, True), (0.81, None, False), (0.81, 3, True), (0.9, 3, False)],
)
def test_a_rerun_compares_diversity(score, tolerance, agrees):
    figures = {"partitions": 9, "error": 0.01, "random_level": 0.99, "learnability": 80.0}
    stored, again = (make_result("a", diversity=Diversity(score=each, **figures)) for each in (score, 0.8))
    problem = Rerun(stored, again, tolerance).problem
    assert problem is None if agrees else "field 'diversity'" in problem


def seeds_apart(gaps, device="another"):
    again = [make_result("a", seed=seed) for seed in range(len(gaps))]
    changes = [
        {"accuracy": each.accuracy + gap, "device": device} for each, gap in zip(again, gaps, strict=True)
    ]
    return [(each.model_copy(update=change), each) for each, change in zip(again, changes, strict=True)]


@pytest.mark.parametrize(
    ("gaps", "tolerance", "rejected"),
    [
        ([1, -1, 0, 6], None, 0),
        ([1, -1, 0, 6], 3, 1),
        ([6], None, 1),
        ([3.5, 3.5], None, 2),
        ([5, -5], None, 2),
    ],
)
def test_on_another_machine_the_mean_gap_over_seeds_counts(gaps, tolerance, rejected):
    assert sum(bool(each.problem) for each in judge(seeds_apart(gaps), tolerance)) == rejected


def test_seeds_that_repeat_exactly_do_not_excuse_another():
    verdicts = judge([*seeds_apart([6]), *seeds_apart([0, 0, 0], device="cpu")])
    assert [bool(each.problem) for each in verdicts] == [True, False, False, False]


def test_a_rerun_without_the_data_does_not_pass(work):
    save_all([make_result("a", **elsewhere("smallnorb", "smallnorb"))], work)
    code, out, _ = run_cli("verify", work, "--rerun")
    assert code == 2 and "Not rerun: 1 result(s) on smallnorb" in out
