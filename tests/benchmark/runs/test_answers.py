"""Testing resumes for every method, and an `EpisodeMethod` loses no answer."""

import random

import pytest
import torch
from toy import Centroid, make_toy

import fewdiv

METHODS = """
import os, random, torch, fewdiv

def ask(episodes):
    with open("asked.log", "a") as log:
        log.write("." * episodes)
    if os.path.getsize("asked.log") > int(os.environ["STOP_AFTER"]):
        raise KeyboardInterrupt

class Batched(fewdiv.Method):
    reusable = True

    def predict(self, support, labels, query):
        ask(len(query))
        return torch.rand(*query.shape[:2], 2)

class Encoder(fewdiv.FeatureMethod):
    reusable = True

    def embed(self, images):
        return images.mean((2, 3))

    def classify(self, support, labels, query):
        ask(len(query))
        return super().classify(support, labels, query)

class Undeclared(Batched):
    reusable = False

class OneByOne(fewdiv.EpisodeMethod):
    def answer(self, support, labels, query):
        ask(1)
        return [random.choice([0, 1, None]) for _ in query]

class Reader(fewdiv.EpisodeMethod):
    def answer(self, support, labels, query):
        ask(1)
        if not hasattr(self, "label"):
            self.label = int(open("label.txt").read())
        return [self.label] * len(query)
"""


@pytest.fixture(autouse=True)
def toy():
    make_toy()


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Evaluate one of `METHODS`, and return its result, if it ended, and how many episodes it was asked."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slow.py").write_text(METHODS)

    def run(name, episodes, stop_after=10**6, **how):
        monkeypatch.setenv("STOP_AFTER", str(stop_after))
        (tmp_path / "asked.log").write_text("")
        try:
            (result,) = fewdiv.evaluate(
                f"slow.py:{name}", "toy", episodes=episodes, shots=1, queries=2, **how
            )
        except KeyboardInterrupt:
            result = None
        return result, (tmp_path / "asked.log").stat().st_size

    return run


@pytest.mark.parametrize(("name", "left"), [("Batched", 100), ("Encoder", 100), ("OneByOne", 61)])
def test_an_interrupted_test_goes_on_to_the_same_predictions(run, home, name, left):
    assert run(name, 300, stop_after=239)[0] is None
    resumed, asked = run(name, 300)
    assert asked == left and not resumed.inputs
    assert len(list(home.rglob("*.jsonl"))) == (name == "OneByOne")
    unbroken, asked = run(name, 300, out=home / "unbroken")
    assert asked == 300 and resumed.predictions == unbroken.predictions


def test_undeclared_code_takes_no_answer_from_an_earlier_command(run):
    run("Undeclared", 300, stop_after=239)
    assert run("Undeclared", 300)[1] == 300


def test_no_upgrade_asks_again(run, monkeypatch):
    first, _ = run("OneByOne", 10)
    monkeypatch.setattr("fewdiv.contract.run.fewdiv_digest", lambda: "of a later release")
    monkeypatch.setattr("fewdiv.identity.code._name_and_version", lambda library: (library.name, "99"))
    again, asked = run("OneByOne", 10)
    assert (asked, again.predictions, again.versions["numpy"]) == (0, first.predictions, "99")


def test_fresh_passes_over_the_journal(run):
    run("Batched", 300, stop_after=239)
    assert run("Batched", 300, fresh=True)[1] == 300


def test_damaged_lines_are_asked_again(run, home):
    run("OneByOne", 10, stop_after=6)
    (journal,) = home.rglob("*.jsonl")
    lines = journal.read_bytes().splitlines(keepends=True)
    lines[2] = lines[2].replace(b'"classes":[', b'"classes":[7,')
    journal.write_bytes(b"".join(lines)[:-20])
    assert run("OneByOne", 10, stop_after=3)[0] is None
    resumed, asked = run("OneByOne", 10)
    assert asked == 3 and resumed.predictions == run("OneByOne", 10, fresh=True)[0].predictions


def test_answers_follow_the_files_that_were_read_for_them(run, tmp_path):
    for label, stop_after in (("0", 6), ("1", 3)):
        (tmp_path / "label.txt").write_text(label)
        run("Reader", 10, stop_after)
    result, asked = run("Reader", 10)
    assert asked == 7 and result.predicted().all()
    (tmp_path / "label.txt").write_text("0")
    result, asked = run("Reader", 5)
    assert asked == 0 and not result.predicted().any() and "label.txt" in result.inputs


class Shy(fewdiv.EpisodeMethod):
    """`Centroid`, which leaves class 1 unanswered."""

    concurrency = 3

    def answer(self, support, labels, query):
        classes = Centroid().predict(support[None], labels[None], query[None])[0].argmax(-1)
        return [None if label else label for label in classes]


def test_an_unanswered_query_is_wrong():
    (plain,) = fewdiv.evaluate(Centroid, "toy", episodes=9)
    truth = plain.episode_key.query_labels(9)
    for method in (Shy, Shy()):
        (shy,) = fewdiv.evaluate(method, "toy", episodes=9)
        assert (shy.predicted() == -plain.predicted()).all()
        assert shy.accuracy == pytest.approx(100 * ((plain.predicted() == 0) & (truth == 0)).mean())
        assert shy.summary()["unanswered"] == plain.predicted().sum()
    assert [finding for finding in fewdiv.check(Shy) if finding.status != "passed"] == []


def test_each_episode_has_its_own_random_numbers():
    class Guess(fewdiv.EpisodeMethod):
        def answer(self, support, labels, query):
            return [random.randrange(2)] * len(query)

    assert 0.2 < fewdiv.evaluate(Guess, "toy", episodes=40)[0].predicted().mean() < 0.8


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (None, "a NoneType"),
        ([0], "1 answers"),
        ([2] * 10, "the class 2"),
        ([-1] * 10, "the class -1"),
        (["0"] * 10, "a str for a query"),
        (torch.zeros(10, 2), "a list for a query"),
    ],
)
def test_what_is_no_answer_is_refused(answers, message):
    class Odd(fewdiv.EpisodeMethod):
        def answer(self, support, labels, query):
            return answers

    with pytest.raises(fewdiv.RunError, match=f"answer of Odd returned {message}"):
        fewdiv.evaluate(Odd, "toy", episodes=1)
