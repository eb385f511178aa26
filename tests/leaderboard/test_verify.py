import json
import shutil

import pytest
from helpers import run_cli
from synthetic_results import edit, elsewhere, make_result, make_runs, save_all, write_submission


@pytest.fixture
def files(work):
    """Seeds 0 and 1 of a sound submission."""
    folder = write_submission(work / "submissions" / "idea")
    return save_all(make_runs("idea", [0.7, 0.8], ["room-object"]), folder / "results")


def rejection(path="submissions/idea"):
    code, out, _ = run_cli("verify", path)
    assert code == 1
    return out


def test_a_sound_submission_passes_without_data_or_its_code(files, home):
    for path in ("submissions/idea", "submissions", ".", "submissions/idea/submission.toml"):
        code, out, _ = run_cli("verify", path)
        assert code == 0 and "1 submission(s) and 2 result(s)" in out and "Unchecked" not in out
    assert not home.exists()


@pytest.mark.parametrize(
    "fields",
    [
        {"accuracy": 70.5},
        {"ci95": 0.1},
        {"ci95": None},
        {"episodes_sha256": "0" * 64},
        {"factors": [("a", 10), ("b", 8), ("c", 4)]},
        {"options": {"steps": 11}},
        {"overrides": {"steps": 11}},
        {"overrides": {"steps": 10}},
        {"code_sha256": "e" * 64},
        {"revision_sha256": "e" * 64},
        {"supervised": True},
        {"fitted_elsewhere": True},
        {"transductive": True},
        {"external_data": ["ImageNet"]},
        {
            "diversity": {
                "partitions": 2,
                "score": 1.5,
                "error": 0.0,
                "random_level": 1.0,
                "learnability": 60.0,
            }
        },
        {"method": "another"},
        {"data_fingerprint": "0" * 64},
        {"partial": True},
        {"train_data": "celeba"},
        {"suite_version": 2},
    ],
    ids=str,
)
def test_an_edited_field_is_named(files, fields):
    edit(files[1], **fields)
    out = rejection()
    assert "1.json" in out and f"'{next(iter(fields))}'" in out


@pytest.mark.parametrize(
    "swapped", [["episodes_sha256"], ["tasks"], ["predictions", "accuracy", "ci95"], ["seed"]], ids=str
)
def test_swapped_episodes_are_caught(files, swapped):
    contents = [json.loads(file.read_text()) for file in files]
    for file, other in zip(files, contents[::-1], strict=True):
        edit(file, **{name: other[name] for name in swapped})
    assert len(rejection().splitlines()) == 2


def test_a_repeated_seed_is_caught(files):
    shutil.copy(files[0], files[0].with_name("copy.json"))
    assert "seed 0 is repeated" in rejection()


def test_unusual_episodes_are_drawn_again_from_the_labels(work):
    (path,) = save_all([make_result("a", seed=77, count=30)], work)
    assert "confirmed in 1" in run_cli("verify", path).out
    edit(path, episodes_sha256="0" * 64)
    assert "'episodes_sha256'" in rejection(path)


def test_episodes_of_absent_data_are_reported_as_unchecked(work):
    save_all([make_result("a", **elsewhere("smallnorb", "smallnorb"))], work)
    code, out, _ = run_cli("verify", work)
    assert code == 0 and "Unchecked: the episodes of 1 result(s) on smallnorb" in out


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"suite_version": 0, "split": "val"}, "'suite_version'"),
        ({"train_fingerprint": "e" * 64}, "'train_fingerprint'"),
        ({"episodes_sha256": "0" * 64}, "not run on the suite's episodes"),
    ],
    ids=["version", "fingerprint", "episodes"],
)
def test_what_is_caught_without_the_data(work, fields, named):
    absent = elsewhere("smallnorb", "smallnorb")
    save_all([make_result("a", **absent), make_result("b", **absent | fields)], work)
    assert named in rejection(work)


@pytest.mark.parametrize(("suite", "data"), [("celeba-hair", "celeba"), ("mpi3d-hard", "mpi3d")])
def test_episodes_of_official_data_are_checked_without_it(work, suite, data):
    save_all([make_result("a", **elsewhere(suite, data))], work)
    assert "'episodes_sha256'" in rejection(work)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"name": "other"}, "'name'"),
        ({"entry": "../x.py:M"}, "'entry'"),
        ({"ablation_of": "idea"}, "'ablation_of'"),
    ],
)
def test_a_wrong_manifest(work, fields, named):
    (work / "x.py").touch()
    assert named in rejection(write_submission(work / "idea", **fields))


def test_unreadable_input_exits_with_2(files, work):
    files[0].write_text("{")
    write_submission(work / "link", url="javascript:alert(1)")
    (work / "empty").mkdir()
    for path, named in {"submissions": "0.json", "link": "'url'", "empty": "no result files"}.items():
        code, _, err = run_cli("verify", path)
        assert code == 2 and named in err


def test_revisions_are_verified_apart(files, work):
    folder = work / "submissions/idea"
    save_all([make_result("idea", revision=2, code_sha256="e" * 64)], folder / "results")
    assert "field 'revision' is 2" in rejection()
    manifest = folder / "submission.toml"
    manifest.write_text(manifest.read_text().replace("format = 1", "format = 2\nrevision = 2"))
    assert run_cli("verify", folder).code == 0


def test_one_revision_may_have_other_code_more_options_and_its_own_inputs(files):
    edit(files[0], inputs={"hf:a/b": "1"})
    edit(files[1], code_sha256="e" * 64, revision_sha256="c" * 64, options={"steps": 10, "added": 1})
    edit(files[1], inputs={"hf:a/c": "2"}, precision="bfloat16")
    assert run_cli("verify", "submissions").code == 0
    edit(files[1], inputs={"hf:a/b": "2"})
    assert "field 'inputs' differs" in rejection()
