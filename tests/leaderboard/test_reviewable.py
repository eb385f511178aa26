"""A submission's results may only have read what a reviewer can get."""

import hashlib

import pytest
from helpers import run_cli
from synthetic_results import make_result, save_all, write_submission

WEIGHTS = hashlib.sha256(b"weights").hexdigest()
CHECKPOINT = (
    f'[[checkpoints]]\nfile = "w.pt"\nurl = "https://example.org/w.pt"\nsha256 = "{WEIGHTS}"\nseed = 0\n'
)


def submitted(folder, checkpoints="", manifest=None, **fields):
    write_submission(folder, format=2, **manifest or {})
    with (folder / "submission.toml").open("a") as file:
        file.write(checkpoints)
    save_all([make_result(folder.name, **{"inputs": {"w.pt": WEIGHTS}} | fields)], folder / "results")
    return folder


def test_what_needs_no_file(work):
    inputs = {"hf:org/model": "a" * 40, "logs/": "b" * 64, "optional.json": "absent"}
    assert run_cli("verify", submitted(work / "idea", inputs=inputs)).code == 0


@pytest.mark.parametrize(
    ("name", "content", "passes"),
    [("deep/renamed.pt", b"weights", True), ("w.pt", b"edited", False), (".cache/w.pt", b"weights", False)],
)
def test_a_file_in_the_folder_counts_by_its_hash(work, name, content, passes):
    file = submitted(work / "idea") / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(content)
    code, out, _ = run_cli("verify", "idea")
    assert (code == 0) == passes and (f"'w.pt' (SHA-256 {WEIGHTS})" in out) != passes


def test_a_link_out_of_the_folder_does_not_count(work):
    (work / "w.pt").write_bytes(b"weights")
    (submitted(work / "idea") / "w.pt").symlink_to(work / "w.pt")
    assert "a reviewer could not get" in run_cli("verify", "idea").out


def test_a_published_checkpoint_counts_and_is_shown(work, shipped):
    submitted(work / "idea", CHECKPOINT, fitted_elsewhere=True)
    assert run_cli("verify", "idea").code == 0
    run_cli("leaderboard", "--format", "html", "--view", "accuracy")
    page = (work / "site/method-idea.html").read_text(encoding="utf-8")
    assert 'href="https://example.org/w.pt"' in page and WEIGHTS in page and "fitted outside fewdiv" in page


def test_results_of_a_checkpoint_must_say_that_they_were_fitted_elsewhere(work):
    assert "field 'fitted_elsewhere'" in run_cli("verify", submitted(work / "idea", CHECKPOINT)).out


def test_a_submission_without_code_needs_its_method_and_has_its_files(work):
    tuned = submitted(work / "tuned", manifest={"entry": "base"})
    (tuned / "tuning.json").write_text("{}")
    assert "there is no method 'base'" in run_cli("verify", tuned).out
    (write_submission(work / "base") / "w.pt").write_bytes(b"weights")
    assert run_cli("verify", tuned).code == 0


def test_an_earlier_revision_needs_none_of_its_files(work):
    assert run_cli("verify", submitted(work / "idea", manifest={"revision": 2})).code == 0


def test_a_handed_in_result_verifies_only_outside_a_submission(work):
    fields = {"handed_in": True, "fitted_elsewhere": True, "inputs": {}}
    assert "field 'handed_in'" in run_cli("verify", submitted(work / "idea", **fields)).out
    save_all([make_result("idea", **fields)], work / "runs")
    assert run_cli("verify", "runs").code == 0
    code, out, _ = run_cli("verify", "runs", "--rerun")
    assert code == 2 and "Not rerun: 1 result(s) of idea that were handed in" in out
