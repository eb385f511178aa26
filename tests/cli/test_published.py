"""`--method published`: one command for the DRESS paper's tables."""

import json
import os

import numpy as np
import pytest
from helpers import run_cli

import fewdiv
from fewdiv.data.catalog import catalog
from fewdiv.data.importer import reader_of
from fewdiv.data.labels import Labels
from fewdiv.data.writer import write_store
from fewdiv.leaderboard.views.reported import published
from fewdiv.methods import registry as group
from fewdiv.runs.planning import make_plan

TRAIN, TEST, SIZE = 1200, 1200, 16


def store_stand_in(name):
    """Noise with the data set's real factors, of which two levels each occur."""
    reader = reader_of(name)
    factors = reader.GRID if name == "mpi3d" else reader.FACTORS
    generator = np.random.default_rng(0)
    rows = np.arange(TRAIN + TEST)
    values = generator.integers(0, 2, (len(rows), len(factors)))
    labels = Labels(factors, values, train=rows[:TRAIN], val=rows[: TRAIN // 5], test=rows[TRAIN:])
    images = generator.integers(0, 256, (len(rows), SIZE, SIZE, 3), np.uint8)
    described = {"kind": catalog()[name].kind, "concepts": catalog()[name].concepts, "partial": True}
    write_store(name, labels, [(rows, images, rows)], image_size=SIZE, **described)


def test_it_is_every_method_with_a_reported_number():
    plan = make_plan("published,dress", "celeba-hair", ahead=True)
    assert sorted(job.method for job in plan.jobs) == sorted({number.method for number in published()})


def test_a_users_submission_keeps_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "published").mkdir()
    (tmp_path / "published" / "submission.toml").touch()
    assert not group.means_published("published")


def test_it_ends_in_tables_with_the_reported_numbers(home, monkeypatch):
    monkeypatch.setattr("fewdiv.runs.planning.PUBLISHED_METHODS", ("fsda", "supervised-original"))
    store_stand_in("smallnorb")
    outcome = run_cli("eval", "-m", "published", "-s", "official", "--budget", "smoke")
    assert outcome.code == 0, outcome.err
    ours = {f"{result.accuracy:.1f}" for result in fewdiv.load_results()}
    for text in (outcome.out, *(path.read_text() for path in (home / "tables").iterdir())):
        assert "Reported" in text and "61.9" in text and all(figure in text for figure in ours)


def test_a_plan_knows_what_is_cached_beside_absent_data():
    store_stand_in("celeba")
    flags = "-m", "fsda", "-s", "faces", "--budget", "smoke"
    run_cli("eval", *flags)
    (fit,) = json.loads(run_cli("eval", *flags, "--dry-run", "--json").out)["plan"]
    assert (fit["fit_cached"], fit["results_cached"], fit["results"]) == (True, 3, 4)


@pytest.mark.skipif(not os.environ.get("FEWDIV_TEST_REPRODUCTION"), reason="slow; .ci/run runs it by itself")
def test_all_of_it_runs_through_slurm(home):
    for name in ("smallnorb", "shapes3d", "causal3d", "mpi3d", "celeba", "lfwa"):
        store_stand_in(name)
    flags = "--budget", "smoke", "--shots", "5,10", "--slurm", "--slurm-cpus", 1, "--slurm-minutes", 10
    outcome = run_cli("eval", "--method", "published", "--suite", "official", *flags)
    assert outcome.code == 0, outcome.err
    measured = {(result.method, result.suite, result.shots) for result in fewdiv.load_results()}
    reported = {(each.method, each.suite, each.shots) for each in published() if each.shots}
    assert measured >= reported
    assert sorted(path.suffix for path in (home / "tables").iterdir()) == [".md", ".tex"]
