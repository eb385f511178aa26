"""Each shipped method still behaves as the revision that it declares."""

import json
import os
import subprocess
import sys

import pytest
import torch
from helpers import REPOSITORY, run_cli
from revision_trials import RECORDS, InFloat64, agree, load_record, run_trial

from fewdiv.contract.options import plain_options
from fewdiv.methods.registry import find_method
from fewdiv.methods.submission import MANIFEST, shipped_folder

SHIPPED = sorted(path.parent.name for path in shipped_folder().glob(f"*/{MANIFEST}"))
RECORDED = sorted(path.stem for path in RECORDS.glob("*.json"))
TRIALS = [(name, trial) for name in RECORDED for trial in load_record(name)[2]]
ADVICE = (
    "Undo the change, or raise `revision`, run `python tests/revision_trials.py NAME` and submit new results."
)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_method_made_of_fewdivs_code_has_the_revision_and_presets_of_its_record(name):
    source = find_method(name)
    if name not in RECORDED and not source.cls.__module__.startswith(("fewdiv.baselines", "fewdiv.dress")):
        pytest.skip("a contributed method goes by its own files")
    revision, presets, _ = load_record(name)
    assert source.revision == revision, ADVICE
    for budget, recorded in presets.items():
        current = plain_options(source.options(budget))
        # An option may be added or dropped: the trials tell whether that changed anything.
        shared = recorded.keys() & current.keys()
        assert {key: current[key] for key in shared} == {key: recorded[key] for key in shared}, ADVICE


@pytest.mark.parametrize(("name", "trial"), TRIALS)
def test_a_shipped_method_repeats_its_trial(name, trial):
    source = find_method(name)
    if not trial.startswith("smoke") and not os.environ.get("FEWDIV_TEST_REVISIONS"):
        pytest.skip("takes seconds; set FEWDIV_TEST_REVISIONS=1")
    if source.build(source.options("smoke")).external_data and not os.environ.get("CI"):
        pytest.skip("downloads a model; set CI=true")
    assert agree(run_trial(name, *trial.split()), load_record(name)[2][trial]), ADVICE


def test_a_trial_notices_a_change_of_behaviour(monkeypatch):
    pixel_ridge = find_method("pixel-ridge").cls
    monkeypatch.setattr(pixel_ridge, "embed", lambda self, images: images.pow(1.05).flatten(1))
    assert not agree(
        run_trial("pixel-ridge", "smoke", "curated"), load_record("pixel-ridge")[2]["smoke curated"]
    )


def test_a_trial_repeats_with_other_instructions_and_threads():
    """DRESS on faces clusters, whitens and takes five inner steps, each of which amplifies rounding."""
    script = (
        "from revision_trials import agree, load_record, run_trial\n"
        "assert agree(run_trial('dress', 'smoke', 'faces'), load_record('dress')[2]['smoke faces'])"
    )
    other = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41", "MKL_CBWR": "COMPATIBLE"}
    threads = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    environment = os.environ | other | threads | {"PYTHONPATH": str(REPOSITORY / "tests")}
    subprocess.run([sys.executable, "-Pc", script], env=environment, check=True)


def test_in_a_trial_rounding_does_not_break_a_tie():
    values = torch.tensor([0.3, 0.1 + 0.2], dtype=torch.float64)
    assert values.argmax() == 1
    with InFloat64():
        assert values.argmax() == 0 and float(values[0]) == float(values[1])
        assert torch.tensor([0.3, 0.3001]).argmax() == 1


def test_in_a_trial_rounding_does_not_choose_among_equal_eigenvalues():
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(2, 5, dtype=torch.float64, generator=generator)
    noise = torch.randn(5, 5, dtype=torch.float64, generator=generator)
    matrices = points.T @ points, points.T @ points + 1e-15 * (noise + noise.T)
    assert not torch.allclose(*(torch.linalg.eigh(each).eigenvectors for each in matrices), atol=0.01)
    with InFloat64():
        first, second = map(torch.linalg.eigh, matrices)
    torch.testing.assert_close(first.eigenvectors, second.eigenvectors, rtol=0, atol=1e-4)
    torch.testing.assert_close(first.eigenvectors * first.eigenvalues @ first.eigenvectors.T, matrices[0])


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_method_says_what_it_is_and_what_each_option_does(name):
    assert find_method(name).cls.__doc__
    rows = json.loads(run_cli("list", "options", name, "--json").out)
    assert [row["option"] for row in rows if not row["help"]] == []
