"""A shipped method behaves as its revision did, and only such code joins that revision's row."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import run_cli
from toy import make_toy

import fewdiv
from fewdiv.methods.registry import find_method
from fewdiv.methods.submission import MANIFEST, shipped_folder
from fewdiv.runs import smoke_outputs
from fewdiv.runs.plan.jobs import harness_code, row_key
from fewdiv.runs.trials.float64 import InFloat64
from fewdiv.runs.trials.revision_guard import (
    _source_sha256,
    confirm_revision,
    confirmed_row_key,
    record_revision,
)

SHIPPED = sorted(path.parent.name for path in shipped_folder().glob(f"*/{MANIFEST}"))
WITH_RESULTS = [name for name in SHIPPED if any((shipped_folder() / name).glob("results/*/*.json"))]


def version_sha256(name):
    return confirmed_row_key(find_method(name)).version_sha256


def is_pretrained(name):
    source = find_method(name)
    return bool(source.build(source.options("smoke")).external_data)


@pytest.mark.parametrize("name", WITH_RESULTS)
def test_a_shipped_method_is_the_revision_of_its_results(name):
    """After an edit to code that it uses, this runs its trials."""
    if is_pretrained(name) and not os.environ.get("CI"):
        pytest.skip("downloads a model; set CI=true")
    source = find_method(name)
    results = [fewdiv.load_result(path) for path in source.folder.glob("results/**/*.json")]
    versions = {each.version_sha256 for each in results if each.revision == source.revision}
    advice = f"Run `python -m fewdiv.runs.smoke_outputs {name}`: it confirms the edit, or says what changed."
    assert versions == {version_sha256(name)}, advice


def test_a_trial_repeats_with_other_instructions_and_threads():
    """DRESS on faces clusters, whitens and takes five inner steps, each of which amplifies rounding."""
    script = (
        "from fewdiv.methods.registry import find_method\n"
        "from fewdiv.runs.trials.revision_guard import load_revision\n"
        "source = find_method('dress')\n"
        "(trial,) = [t for t in load_revision(source).trials if (t.budget, t.kind) == ('smoke', 'faces')]\n"
        "assert trial.is_repeated_by(source)\n"
    )
    other = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41", "MKL_CBWR": "COMPATIBLE"}
    threads = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    subprocess.run([sys.executable, "-Pc", script], env=os.environ | other | threads, check=True)


def test_in_a_trial_rounding_does_not_break_a_tie():
    values = torch.tensor([0.3, 0.1 + 0.2], dtype=torch.float64)
    assert values.argmax() == 1
    with InFloat64(math.inf):
        assert values.argmax() == 0 and float(values[0]) == float(values[1])
        assert torch.tensor([0.3, 0.3001]).argmax() == 1


def test_in_a_trial_rounding_does_not_choose_among_equal_eigenvalues():
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(2, 5, dtype=torch.float64, generator=generator)
    noise = torch.randn(5, 5, dtype=torch.float64, generator=generator)
    matrices = points.T @ points, points.T @ points + 1e-15 * (noise + noise.T)
    assert not torch.allclose(*(torch.linalg.eigh(each).eigenvectors for each in matrices), atol=0.01)
    with InFloat64(math.inf):
        first, second = map(torch.linalg.eigh, matrices)
    torch.testing.assert_close(first.eigenvectors, second.eigenvectors, rtol=0, atol=1e-4)
    torch.testing.assert_close(first.eigenvectors * first.eigenvalues @ first.eigenvectors.T, matrices[0])


def shipped_version(name):
    return fewdiv.load_result(next((shipped_folder() / name).glob("results/**/*.json"))).version_sha256


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """A function that replaces a definition in one of fewdiv's modules, as if its file had been edited."""

    def edit(module, name, *replacements):
        module = sys.modules[module]
        text = Path(module.__file__).read_text("utf-8")
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        path = tmp_path / f"{module.__name__}.py"
        path.write_text(text, "utf-8")
        scope = dict(vars(module))
        exec(compile(text, path, "exec"), scope)
        owner, _, member = name.rpartition(".")
        if owner:
            monkeypatch.setattr(getattr(module, owner), member, getattr(scope[owner], member))
        elif isinstance(scope[name], type):
            monkeypatch.setattr(module, name, scope[name])
        else:
            monkeypatch.setattr(getattr(module, name), "__code__", scope[name].__code__)
        harness_code.cache_clear()

    find_method("pixel-ridge"), find_method("fsda")
    yield edit
    harness_code.cache_clear()


PIXEL_RIDGE = "fewdiv.baselines.pixel_ridge", "PixelRidge"


def test_after_rewording_a_new_seed_joins_the_shipped_row(room, edit):
    before = row_key(find_method("pixel-ridge"))
    message = "assert len(pictures), 'A new message.'\n        return"
    edit(*PIXEL_RIDGE, ("images", "pictures"), ("return", message))
    assert row_key(find_method("pixel-ridge")) != before
    shipped = {
        fewdiv.load_result(path).seed for path in shipped_folder().glob("pixel-ridge/**/room-object-v*")
    }
    fewdiv.evaluate("pixel-ridge", "room-object", seeds=len(shipped))
    printed = run_cli(
        "leaderboard", "--suite", "room-object", "--shots", 5, "--view", "accuracy", "--format", "json"
    )
    cells = [cell for table in json.loads(printed.out)["tables"] for cell in table["cells"]]
    rows = {(cell["method"], cell["seeds"]) for cell in cells if cell["method"].startswith("pixel-ridge")}
    assert rows == {("pixel-ridge", len(shipped) + 1)}


@pytest.mark.parametrize("change", [("images.flatten", "images.square().flatten"), ("0.01", "0.02")])
def test_a_changed_method_or_preset_stands_apart(edit, capsys, change):
    assert version_sha256("pixel-ridge") == shipped_version("pixel-ridge")
    edit(*PIXEL_RIDGE, change)
    assert version_sha256("pixel-ridge") != shipped_version("pixel-ridge")
    with pytest.raises(fewdiv.InputError, match="raise `revision`"):
        confirm_revision(find_method("pixel-ridge"))
    assert "no longer known to behave as its revision 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    "steps", ["min(1, self.options.inner_steps)", "self.options.inner_steps - (self.options.image_size > 16)"]
)
def test_a_shortened_inner_loop_stands_apart_even_if_smoke_cannot_see_it(edit, steps):
    change = "range(self.options.inner_steps)", f"range({steps})"
    edit("fewdiv.toolkit.maml.learners", "Learner._adapt", change)
    assert confirmed_row_key(find_method("fsda"), "quick").revision_sha256 is None


def test_two_swapped_constants_stand_apart_though_no_trial_sees_them(edit):
    unseen = "images.flatten(1) if len(images) < 10**6 else images[:, {}:{}]"
    edit(*PIXEL_RIDGE, ("images.flatten(1)", unseen.format(1, 2)))
    before = _source_sha256(find_method("pixel-ridge"), 2)
    edit(*PIXEL_RIDGE, ("images.flatten(1)", unseen.format(2, 1)))
    assert _source_sha256(find_method("pixel-ridge"), 2) != before
    assert version_sha256("pixel-ridge") != shipped_version("pixel-ridge")


def test_argmin_in_the_harness_is_no_cached_result_and_no_shipped_row(edit):
    make_toy()
    (before,) = fewdiv.evaluate("pixel-ridge", "toy", episodes=10)
    edit("fewdiv.runs.predict.prediction", "_predict_batches", ("argmax", "argmin"))
    (after,) = fewdiv.evaluate("pixel-ridge", "toy", episodes=10)
    assert after.accuracy == 100 - before.accuracy < 10
    assert after.version_sha256 != before.version_sha256 == shipped_version("pixel-ridge")


def test_a_users_submission_stands_apart_once_edited_until_confirmed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli("new", "mine")
    folder, first = Path("submissions/mine"), version_sha256("mine")
    record_revision(folder, first)
    text = (folder / "method.py").read_text()
    (folder / "method.py").write_text(text + "# A comment.\n")
    assert version_sha256("mine") == first
    (folder / "method.py").write_text(text.replace("centroids", "means"))
    assert version_sha256("mine") != first
    smoke_outputs.main(["mine"])
    assert version_sha256("mine") == first
    manifest = (folder / MANIFEST).read_text()
    (folder / MANIFEST).write_text(manifest.replace("revision = 1", "revision = 2"))
    assert version_sha256("mine") != first


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_method_says_what_it_is_and_what_each_option_does(name):
    assert find_method(name).cls.__doc__
    rows = json.loads(run_cli("list", "options", name, "--json").out)
    assert [row["option"] for row in rows if not row["help"]] == []
