import json

import numpy as np
import pytest
from helpers import run_cli
from synthetic_results import make_result, make_runs, save_all, write_submission

from fewdiv.diversity.records import Recovery, Trainer


def measure(result, found, **fields):
    """Store that the fit behind `result` found the object's hue this well, and the scene in full."""
    named = {name: getattr(result, name) for name in Trainer.model_fields}
    shared = "suite", "suite_version", "split", "ways", "seed", "data", "data_fingerprint", "partial"
    recovery = {"object_hue": found, "scale": 0.0, "shape": 0.0}
    recovery |= dict.fromkeys(["floor_hue", "wall_hue", "orientation"], 1.0)
    figures = {"recovery": recovery, "mig": None, "dci": None, "similarity": None}
    Recovery(trainer=Trainer(**named), **result.model_dump(include=set(shared)), **figures | fields).save()


def tables():
    outcome = run_cli("leaderboard", "--view", "factors", "--format", "json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)["tables"]


def values(table):
    return {(cell["method"], cell["column"]): cell["value"] for cell in table["cells"]}


def test_each_suite_gets_the_mean_over_its_own_factors_and_over_seeds(results):
    runs = make_runs("mine", [0.7, 0.7])
    save_all(runs, results)
    measure(runs[0], 0.3, mig=0.25)
    measure(runs[2], 0.3, mig=0.25)  # the same fit, for the other suite
    measure(runs[1], 0.9, mig=0.75)
    of_object, of_scene = map(values, tables())
    assert of_object["mine", "Recovery"] == pytest.approx(0.2) and of_scene["mine", "Recovery"] == 1
    assert (of_object["mine", "Missed"], of_scene["mine", "Missed"]) == ("2 of 3", "0 of 3")
    assert (of_object["mine", "MIG"], of_object["mine", "Seeds measured"]) == (0.5, 2)


def test_recovery_is_plotted_against_accuracy(results, work):
    recoveries = [0.1, 0.9, 0.6, 0.3]
    runs = [make_result(name, chance) for name, chance in zip("abcd", (0.6, 0.7, 0.8, 0.5), strict=True)]
    save_all([*runs, make_result("unmeasured")], results)
    for run, found in zip(runs, recoveries, strict=True):
        measure(run, found)
    (table,) = tables()
    expected = np.corrcoef(recoveries, [run.accuracy for run in runs])[0, 1]
    assert table["correlation"]["pearson"] == pytest.approx(expected)
    assert run_cli("leaderboard", "--view", "factors", "--format", "html").code == 0
    assert "Recovery of the tested factors" in (work / "site" / "factors.html").read_text("utf-8")


def test_a_measurement_of_other_code_is_not_shown_and_a_later_format_is_refused(results, home):
    save_all([make_result("mine")], results)
    measure(make_result("mine", code_sha256="d" * 64), 0.5)
    assert tables() == []
    next(home.glob("factors/*.json")).write_text('{"format": 99}')
    assert run_cli("leaderboard", "--view", "factors").code == 2


def test_a_users_measurement_never_changes_a_shipped_row(results, shipped, home):
    result = make_result("a")
    folder = write_submission(shipped / "a")
    save_all([result], folder / "results")
    measure(result, 0.3)
    (home / "factors").rename(folder / "factors")
    measure(result, 0.9)
    save_all([make_result("a", day=1)], results)
    (found,) = map(values, tables())
    assert (found["a", "Recovery"], found["a (yours)", "Recovery"]) == pytest.approx((0.1, 0.3))
