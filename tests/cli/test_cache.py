"""`eval --fresh`, `fewdiv cache`, and failures that are shown in time."""

import json
import os
import shutil

import pytest
import torch
from helpers import REPOSITORY, run_cli
from toy import Centroid, make_toy

import fewdiv
from fewdiv.files import DRAFT_PREFIX


def from_outside(run):
    print("stage")
    return int(os.environ["CHANNEL"])


class Outside(fewdiv.FeatureMethod):
    """It depends on something that no cache key can see, and should not have asked for reuse."""

    reusable = True

    def fit(self, data, run):
        self.channel = run.shared_stage(from_outside)

    def embed(self, images):
        return images[:, self.channel].mean((1, 2))[:, None]


def test_fresh_reuses_nothing_from_before_and_takes_its_place(monkeypatch, capsys):
    make_toy()

    def accuracies(channel, **how):
        monkeypatch.setenv("CHANNEL", str(channel))
        return [
            result.accuracy for result in fewdiv.evaluate(Outside, "toy", episodes=20, seeds="0-1", **how)
        ]

    red = accuracies(0)
    assert accuracies(2) == red
    capsys.readouterr()
    blue = accuracies(2, fresh=True)
    assert max(blue) < 70 < min(red)
    assert capsys.readouterr().out == "stage\n"  # its own seeds still share
    assert accuracies(0) == blue
    stored = fewdiv.load_results().to_pandas()
    assert len(stored) == 4 and sorted(stored[~stored.left_out].accuracy) == sorted(blue)
    assert accuracies(0, fresh=True) == red


def test_a_file_that_fresh_has_found_counts_from_then_on(tmp_path):
    class Optional(Outside):
        def fit(self, data, run):
            self.channel = int(path.read_text()) if path.exists() else 0

    make_toy()
    path = tmp_path / "channel.txt"
    (before,) = fewdiv.evaluate(Optional, "toy", episodes=20)
    path.write_text("2")
    (fresh,) = fewdiv.evaluate(Optional, "toy", episodes=20, fresh=True)
    assert fewdiv.evaluate(Optional, "toy", episodes=20)[0].accuracy == fresh.accuracy < before.accuracy


def test_fresh_resumes_no_earlier_checkpoint(monkeypatch, capsys):
    class Counting(Centroid):
        def fit(self, data, run):
            for step in run.loop("Counting", 3, total=torch.zeros(1)):
                print(step)
                if step == 1:
                    raise KeyboardInterrupt

    make_toy()
    monkeypatch.setenv("FEWDIV_CHECKPOINT_SECONDS", "0")
    for fresh, steps in ((False, "0 1"), (False, "1"), (True, "0 1")):
        with pytest.raises(KeyboardInterrupt):
            fewdiv.evaluate(Counting, "toy", episodes=2, fresh=fresh)
        assert capsys.readouterr().out.split() == steps.split()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_cache_is_shown_by_method_and_data_and_cleared(home):
    make_toy(), make_toy("other", salt=1)
    fewdiv.evaluate(["pixel-ridge", Centroid], "toy,other", budget="smoke")
    (old,) = (REPOSITORY / "tests/released/formats-1/home/fits").iterdir()
    shutil.copy(old, home / "fits")
    (home / "fits" / f"{DRAFT_PREFIX}node7-1").mkdir()
    (home / "fits" / f"{DRAFT_PREFIX}node7-1" / "draft").write_text("half of a fit")
    lasting = contents(home / "results"), contents(home / "data")

    shown = json.loads(run_cli("cache", "--json").out)
    assert shown["bytes"] == sum(map(len, contents(home / "fits").values()))
    assert [(row["method"], row["data"], row["feature_bytes"] > 0) for row in shown["entries"]] == [
        ("(left over)", "", False),
        *[("Centroid", data, False) for data in ("other", "toy")],
        *[("pixel-ridge", data, True) for data in ("other", "toy")],
    ]
    assert "Add --yes" in run_cli("cache", "clear").err
    assert "Did you mean 'pixel-ridge'" in run_cli("cache", "clear", "--method", "pixel", "--yes").err
    assert run_cli("cache", "clear", "--method", "pixel-ridge", "--yes").code == 0
    table = run_cli("cache").out
    assert "Centroid" in table and "pixel-ridge" not in table
    assert run_cli("cache", "clear", "--yes").code == 0
    assert contents(home / "fits") == {}
    assert (contents(home / "results"), contents(home / "data")) == lasting


def test_a_failure_is_shown_before_the_next_job_starts(capsys):
    class Typo(Centroid):
        def fit(self, data, run):
            data.imagse()

    make_toy()
    with pytest.raises(fewdiv.RunError, match="2 of 2 jobs failed"):
        fewdiv.evaluate(Typo, "toy", episodes=2, seeds="0-1")
    before_second_job, _ = capsys.readouterr().err.split("seed 1 (quick")
    assert "data.imagse()" in before_second_job and "Failed: Typo on toy, seed 0" in before_second_job


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"external_data": [""]}, "1 to 200 printable"),
        ({"external_data": ["x" * 201]}, "1 to 200 printable"),
        ({"external_data": True}, "must name its sources"),
        ({"precision": "\0"}, "precision of Wrong"),
        ({"transductive": "no"}, "True or False"),
        ({"predict": fewdiv.Method.predict}, "has no predict"),
    ],
)
def test_a_wrong_declaration_is_refused_before_any_work(members, message, home):
    make_toy()
    with pytest.raises(fewdiv.InputError, match=message):
        fewdiv.evaluate(["pixel-ridge", type("Wrong", (Centroid,), members)], "toy")
    assert not (home / "fits").exists()


def test_a_source_may_be_written_on_two_lines():
    make_toy()
    method = type("Declared", (Centroid,), {"external_data": ["ImageNet,\n    from torchvision"]})
    assert fewdiv.evaluate(method, "toy", episodes=2)[0].external_data == ["ImageNet, from torchvision"]
