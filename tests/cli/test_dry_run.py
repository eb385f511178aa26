"""`eval --dry-run`: times, memory and disk, with or without the data."""

import json

import pytest
from helpers import run_cli
from toy import make_toy

import fewdiv
from fewdiv.data.catalog import catalog
from fewdiv.devices.rates import card_rates
from fewdiv.devices.work import Work
from fewdiv.runs.plan.forecast import forecast
from fewdiv.runs.plan.planning import make_plan
from fewdiv.tasks.suites import get_suite


def planned(*flags):
    outcome = run_cli("eval", *flags, "--dry-run", "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def seconds(*flags, card="a100"):
    return [fit["seconds"] for fit in planned(*flags, "--card", card)["plan"]]


def test_absent_data_is_planned_and_never_downloaded(home, monkeypatch):
    monkeypatch.setattr("fewdiv.data.download.get", lambda name: pytest.fail("it downloads"))
    flags = "-m", "fsda,usl,supervised-oracle", "-s", "lfwa,smallnorb", "--card", "T4"
    found = planned(*flags, "--download")
    fits = {(fit["method"], *fit["suites"]): fit for fit in found["plan"]}
    assert len(fits) == 5 and not any(fit["guessed"] for fit in fits.values())
    assert [(skip["method"], skip["suite"]) for skip in found["skipped"]] == [("supervised-oracle", "lfwa")]
    assert found["rate"] == {"device": "T4", "measured": False}
    stores = sum(catalog()[name].store_gb for name in ("celeba", "lfwa", "smallnorb"))
    assert found["disk_bytes"]["stores"] == pytest.approx(1e9 * stores)
    assert not (home / "data").exists() and not (home / "fits").exists()

    assert [skip["suite"] for skip in planned(*flags)["skipped"]] == ["lfwa", "smallnorb", "lfwa"]
    text = run_cli("eval", *flags, "--dry-run").out
    assert "an estimate of the T4's rate" in text and "only with --download" in text and "Disk: up to" in text


def test_the_catalog_knows_the_shape_of_a_store(room):
    data = catalog()["room"]
    assert (data.train_images, data.image_size) == (room.info.train_images, room.info.image_size)


def test_time_follows_the_steps_the_episodes_and_the_card():
    flags = "-m", "random-partitions", "-s", "shapes3d"
    (testing,), (once,), (twice,) = (seconds(*flags, "--set", f"meta_steps={n}") for n in (0, 100, 200))
    assert twice - testing == pytest.approx(2 * (once - testing)) and once > testing
    assert seconds(*flags, "--set", "meta_steps=0", "--episodes", 10) == [pytest.approx(testing / 100)]
    assert seconds(*flags, "--budget", "paper", card="t4") > seconds(*flags, "--budget", "paper", card="h100")


def test_a_cards_time_has_its_closed_form():
    rates = card_rates("a100")
    assert rates.seconds(Work(bfloat16_operations=312e12, bytes=1555e9)) == pytest.approx(1 / 0.4 + 1 / 0.35)
    assert rates.seconds(Work(bytes=1, calls=1e6)) == pytest.approx(27)
    assert rates.seconds(Work(bytes=1, calls=1e6), graphed=True) == pytest.approx(9)


def test_an_ablation_shares_its_encoder_within_a_seed():
    flags = "-s", "shapes3d", "--seeds", "0-1"
    alone = seconds("-m", "dress-joint-cluster", *flags)
    learner = seconds("-m", "random-partitions", *flags)
    assert alone > learner
    assert seconds("-m", "dress-joint-cluster,dress", *flags) == pytest.approx(alone + learner)


def test_the_cache_is_about_what_the_fit_then_stores(room, home):
    flags = "-m", "dress", "-s", "room-object", "--budget", "smoke", "--set", "components=4"
    found = planned(*flags)
    assert found["rate"]["measured"]
    run_cli("eval", *flags)
    stored = sum(path.stat().st_size for path in home.glob("fits/*.safetensors"))
    assert found["disk_bytes"]["cache"] == pytest.approx(stored, rel=0.25)
    again = planned(*flags)
    assert again["disk_bytes"]["total"] == again["plan"][0]["seconds"] == 0


@pytest.mark.parametrize(
    ("flags", "message"), [(["--card", "a100"], "Add --dry-run"), (["--card", "a10O", "--dry-run"], "a100")]
)
def test_a_misused_card_is_refused(flags, message):
    outcome = run_cli("eval", "-m", "fsda", "-s", "faces", *flags)
    assert outcome.code == 2 and message in outcome.err


class ReadsAValue(fewdiv.FeatureMethod):
    def trainings(self, data, run):
        yield float(data.images([0]).sum())

    def embed(self, images):
        return images


def test_there_is_an_estimate_where_there_can_be_one(capsys):
    make_toy()

    def estimate(method, budget):
        (row,) = forecast(make_plan(method, "toy", budget=budget), card_rates("v100"))
        return row

    assert estimate("usl", "paper").gpu_bytes > 100 * estimate("usl", "smoke").gpu_bytes > 0
    for method in ("pixel-ridge", ReadsAValue):
        row = estimate(method, "paper")
        assert (row.gpu_bytes, row.counted, row.guessed) == (None, False, True)
    assert "ReadsAValue cannot be estimated" in capsys.readouterr().err


def test_suites_that_share_a_fit_are_each_tested_at_their_own_size():
    make_toy()
    small = get_suite("toy").model_copy(update={"name": "small", "episodes": 100, "queries": 2})

    def testing_seconds(*suites):
        plan = make_plan("random-partitions", suites, options={"meta_steps": 0, "warm_start_steps": 0})
        (row,) = forecast(plan, card_rates("a100"))
        return row.seconds

    assert testing_seconds(small, "toy") == pytest.approx(testing_seconds(small) + testing_seconds("toy"))
