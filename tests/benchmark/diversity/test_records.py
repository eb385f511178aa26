import json

import pytest
from helpers import REPOSITORY

import fewdiv
from fewdiv.diversity.records import Measurement, Recovery

DRESS = REPOSITORY / "submissions" / "dress"


@pytest.fixture
def measurement():
    return next(each for each in Recovery.load_all(DRESS) if each.data == "room")


@pytest.fixture
def result():
    return fewdiv.load_result(min(DRESS.glob("results/*/quick/room-object-v*.json")))


def changed(model, **fields):
    return model.model_copy(update=fields)


def with_trainer(measurement, **fields):
    return changed(measurement, trainer=changed(measurement.trainer, **fields))


def test_a_measurement_is_of_one_revision(measurement, result):
    assert with_trainer(measurement, revision=result.revision).describes(result)
    assert not with_trainer(measurement, revision=result.revision + 1).describes(result)


def test_a_new_option_matters_only_once_it_is_set(measurement, result):
    options = result.options | {"new": 1}
    assert measurement.describes(changed(result, options=options))
    assert not measurement.describes(changed(result, options=options, overrides={"new": 1}))
    assert with_trainer(measurement, options=options).describes(result)
    assert not with_trainer(measurement, options=options, overrides={"new": 1}).describes(result)
    assert not measurement.describes(changed(result, options=result.options | {"clusters": 7}))


def test_another_checkpoint_is_another_trainer(measurement, result):
    first, second = (with_trainer(measurement, inputs={"weights.pt": digest}) for digest in "ab")
    result = changed(result, inputs={"weights.pt": "a", "head.pt": "c"})
    assert first.describes(result) and not second.describes(result)
    assert first.file_name != second.file_name


def test_two_own_suites_of_one_name_are_kept_apart(measurement, result):
    tested = sorted(name for name, _ in result.factors)
    supervised, result = with_trainer(measurement, supervised=True), changed(result, supervised=True)
    supervised = changed(supervised, suite=result.suite)
    same, other = (changed(supervised, test_factors=factors) for factors in (tested, tested[1:]))
    assert same.describes(result) and not other.describes(result)
    assert same.file_name != other.file_name


def test_format_1_is_saved_in_the_newest_format_with_its_figures(tmp_path):
    home = REPOSITORY / "tests/released/formats-1/home"
    (measurement,) = Measurement.load_all(home)
    original = json.loads(next(home.glob("task2vec/*.json")).read_bytes())
    assert json.loads(measurement.save(tmp_path).read_bytes()) == original | {"format": 3, "test_factors": []}
