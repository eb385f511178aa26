import json

import numpy as np
import pandas
import pytest
import torch
from helpers import run_cli
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toy import make_toy

import fewdiv
from fewdiv.contract.run import uncached
from fewdiv.studies.converged import FairOptions, TrainingSplit, train_to_plateau
from fewdiv.studies.report import contrast


@given(st.integers(0, 1000), st.floats(-10, 10))
def test_the_contrast_is_paired_and_antisymmetric(seed, shift):
    random = np.random.default_rng(seed)
    usl = random.normal(70, 10, (1, 50))
    maml = usl + random.normal(shift, 2, (1, 50))
    found, swapped = contrast(usl, maml), contrast(maml, usl)
    low, high = stats.ttest_rel(maml[0], usl[0]).confidence_interval()
    assert (found["gap"] - found["gap_ci95"], found["gap"] + found["gap_ci95"]) == pytest.approx((low, high))
    assert found["effect_size"] == pytest.approx(stats.ttest_ind(usl[0], maml[0]).statistic * (2 / 50) ** 0.5)
    assert swapped["effect_size"] == -found["effect_size"]


@pytest.mark.parametrize(
    ("gap", "verdict"),
    [(0.9, "no difference"), (1.1, "MAML (small)"), (-5, "USL (medium)"), (7, "MAML (large)")],
)
def test_the_verdict(gap, verdict):
    usl = np.array([[60.0, 70, 80]])
    assert contrast(usl, usl + gap)["verdict"] == verdict


@pytest.mark.parametrize(
    ("scores", "steps", "converged"), [([1, 3, 2, 4, 4, 3, 9], 12, True), ([1, 2, 3, 4, 5, 6, 7], 21, False)]
)
def test_training_stops_at_a_plateau_and_keeps_the_best(tmp_path, scores, steps, converged):
    run, flat, options = fewdiv.Run(cache=tmp_path), torch.zeros(1), FairOptions(patience=2, max_checks=7)
    arguments = flat, torch.optim.Adam([flat]), lambda _: flat.add_(1), iter(scores).__next__, 3, options
    found = uncached(run, "fit", "key", lambda: train_to_plateau(run, "Counting", *arguments)).value
    assert (found["weights"].item(), found["steps"], found["converged"]) == (steps, steps, converged)


@pytest.mark.parametrize("levels", [[30], [3, 2]])
def test_validation_is_held_out(levels):
    labels = np.random.default_rng(0).integers(0, levels, (900, len(levels)))
    tasks = TrainingSplit(
        fewdiv.Run(), fewdiv.TrainingData(np.zeros((900, 1, 1, 3), np.uint8)), labels, levels
    )
    trained, held = (
        np.flatnonzero((np.array(side[:]) >= 0).any(0)) for side in (tasks.training, tasks.validation)
    )
    assert set(trained) == set(tasks.training_rows) and not set(trained) & set(held)
    assert (set(labels[trained, 0]) & set(labels[held, 0]) == set()) == (len(levels) == 1)


def test_the_study_leaves_results_that_give_its_table(tmp_path, home):
    make_toy(copies=40)
    asked = (
        "study",
        "transfer",
        "-s",
        "toy",
        "--budget",
        "smoke",
        "--widths",
        "8,4",
        "--out",
        tmp_path / "out",
    )
    rows = json.loads(run_cli(*asked, "--json").out)
    assert [(row["width"], row["adaptation_steps"]) for row in rows] == [(4, 5), (4, 10), (8, 5), (8, 10)]
    assert rows[0]["parameters"] == 4 * 27 + 3 * 4 * 36 + 8 * 4
    results = [
        fewdiv.load_result(path) for path in (tmp_path / "out" / "results").glob("Converged*/**/*.json")
    ]
    assert len({result.episodes_sha256 for result in results}) == 1
    accuracy = {(result.method, result.options["width"]): result.accuracy for result in results}
    for row in pandas.read_csv(tmp_path / "out" / "transfer-toy-5shot-smoke.csv").itertuples():
        maml, usl = (
            accuracy[f"ConvergedMaml{row.adaptation_steps}", row.width],
            accuracy["ConvergedUsl", row.width],
        )
        assert row.gap == pytest.approx(maml - usl, abs=1e-4)
    assert (tmp_path / "out" / "transfer-toy-5shot-smoke.png").stat().st_size > 10_000
    assert len(list((home / "fits").glob("converge_maml-*.safetensors"))) == 2
    assert run_cli("verify", tmp_path / "out" / "results").code == 0


def test_the_diversity_study_adds_factors_one_by_one(tmp_path, room, light_task2vec):
    cheap = "--budget", "smoke", "--weights", "random", "--tasks", 5, "--set", "width=4", "--episodes", 6
    out = run_cli(
        "study", "diversity", "--factors", "shape,scale,wall_hue", *cheap, "--out", tmp_path, "--json"
    ).out
    assert [row["factors"] for row in json.loads(out)] == [2, 2, 3, 3]
    tested = {tuple(dict(fewdiv.load_result(path).factors)) for path in tmp_path.glob("results/*/*/*.json")}
    assert tested == {("scale", "shape"), ("wall_hue", "scale", "shape")}
    assert (tmp_path / "diversity-5shot-smoke.png").exists()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("transfer -s toy --widths 8;16", "--widths 8,16,32"),
        ("transfer -s toy --widths 8,0", "'width'"),
        ("transfer -s toy --set width=8", "--widths"),
        ("transfer -s toy --episodes 1", "at least 2 episodes"),
        ("transfer -s toy --budget smoke --shots 1", "holds out a fifth"),
        ("transfer -s builtin", "is a group"),
        ("transfer -s omniglot", "fewdiv data"),
        ("diversity --weights random --factors shape,scale,hue", "object_hue"),
        ("diversity --weights random --factors shape,scale,shape", "different factors"),
        ("gaussian --spreads 1,nan", "--spreads"),
    ],
)
def test_bad_input(tmp_path, arguments, named):
    make_toy(copies=5)
    code, _, err = run_cli("study", *arguments.split(), "--out", tmp_path / "out")
    assert code == 2 and named in err


def test_seeds_that_agree_by_luck_do_not_narrow_the_interval():
    usl = np.random.default_rng(0).normal(70, 10, (1, 100)).repeat(2, 0)
    maml = usl[:, ::-1] + [[0], [0.001]]
    assert contrast(usl, maml)["gap_ci95"] > 1


def test_one_factor_needs_classes_for_both_sides():
    data = fewdiv.TrainingData(np.zeros((300, 1, 1, 3), np.uint8))
    with pytest.raises(fewdiv.InputError, match="need 4 training classes, and there are 3"):
        TrainingSplit(fewdiv.Run(), data, np.arange(300)[:, None] % 3, [3])
