"""A user's code is computed again unless it asks for reuse. What it rests on is still reused."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli
from toy import make_toy

import fewdiv
from fewdiv.contract import run as run_module
from fewdiv.identity.code import versions_of

# Red is tested in the toy suite and blue is not, so the score says which channel was used.
RED, BLUE = 0, 2
METHOD = """
import os, pathlib, numpy, pandas, fewdiv
{top}

def log(word):
    with open("log", "a") as file:
        print(word, file=file)

class M(fewdiv.FeatureMethod):
    {declaration}

    def fit(self, data, run):
        log("fit")
        self.channel = int({channel})

    def embed(self, images):
        return images[:, self.channel].mean((1, 2))[:, None]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    make_toy()
    monkeypatch.chdir(tmp_path)


def write(channel="0", declaration="", top=""):
    Path("m.py").write_text(METHOD.format(channel=channel, declaration=declaration, top=top))


def evaluate(method="m.py:M", **how):
    return fewdiv.evaluate(method, "toy", **{"episodes": 20} | how)


def logged():
    return Path("log").read_text().split()


def save_table(channel, _):
    pd.DataFrame({"channel": [channel]}).to_parquet("c.parquet")


UNSEEN = {
    "native code": ('pandas.read_parquet("c.parquet").channel[0]', save_table),
    "a file that appears": ('2 * os.path.exists("c")', lambda channel, _: channel and Path("c").touch()),
    "the environment": ('os.environ["C"]', lambda channel, patch: patch.setenv("C", str(channel))),
}


@pytest.mark.parametrize("route", UNSEEN)
def test_undeclared_code_is_never_stale_and_loses_no_result(route, monkeypatch):
    expression, change = UNSEEN[route]
    write(expression)
    results = []
    for channel in (RED, BLUE):
        change(channel, monkeypatch)
        results += evaluate()
    assert results[0].accuracy > 90 and results[1].accuracy < 70
    assert [fewdiv.load_result(each.path).accuracy for each in results] == [each.accuracy for each in results]


def test_an_equal_rerun_adds_no_file_and_keeps_no_fit(home):
    write()
    assert evaluate()[0].path == evaluate()[0].path
    assert logged() == ["fit", "fit"]
    assert not list(home.glob("fits/**/*.safetensors"))
    evaluate("pixel-ridge")
    assert len(list(home.glob("results/**/*.json"))) == 2


def test_a_declared_class_is_fitted_once():
    write(declaration="reusable = True")
    evaluate(), evaluate(), evaluate(shots=3)
    assert logged() == ["fit"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_within_a_command_one_fit_serves_every_shot_count_and_head(jobs):
    write()
    flags = "--suite", "toy", "--episodes", 5, "--shots", "1,5", "--jobs", jobs
    outcome = run_cli("tune", "m.py:M", *flags, "--grid", "penalty=0.1,1")
    assert outcome.code == 0, outcome.err
    assert logged() == ["fit"] and len(fewdiv.load_results()) == 4


def test_a_file_that_a_path_names_counts_and_a_log_does_not():
    top = 'TABLE, LOG = pathlib.Path("c.parquet"), pathlib.Path("other.log")'
    write('pandas.read_parquet(TABLE).channel[0] + 0 * LOG.open("a").write("x")', "reusable = True", top)
    accuracies = []
    for channel in (RED, BLUE):
        save_table(channel, None)
        accuracies += [evaluate()[0].accuracy, evaluate(shots=3)[0].accuracy]
    assert [accuracy > 90 for accuracy in accuracies] == [True, True, False, False]
    assert logged() == ["fit", "fit"]


def test_a_declared_file_counts_whole():
    accuracies = []
    for channel in (RED, BLUE):
        expression = 'pandas.DataFrame({"a": [0]}).eval("a + @CHANNEL")[0]'
        write(expression, "reusable = True", f"CHANNEL = {channel}")
        accuracies.append(evaluate()[0].accuracy)
    assert accuracies[0] > 90 and accuracies[1] < 70


def test_a_library_counts_by_its_version_wherever_it_was_installed(tmp_path):
    """As `pip install --target` leaves it. Each version runs in a new process, as after a real upgrade."""
    write("lib.CHANNEL", "reusable = True", "import lib")
    (tmp_path / "lib.dist-info").mkdir()
    (tmp_path / "lib.dist-info/RECORD").write_text("lib.py,,\n")
    results = []
    for version, channel in (("1", RED), ("2", BLUE)):
        (tmp_path / "lib.py").write_text(f"CHANNEL = {channel}")
        (tmp_path / "lib.dist-info/METADATA").write_text(f"Name: a-library\nVersion: {version}\n")
        command = "-m", "fewdiv.cli", "eval", "-m", "m.py:M", "-s", "toy", "--episodes", "20", "--json"
        printed = subprocess.run([sys.executable, "-P", *command], capture_output=True, check=True).stdout
        results.append(fewdiv.load_result(json.loads(printed)["results"][0]["path"]))
    assert results[0].accuracy > 90 and results[1].accuracy < 70
    assert [result.versions["a-library"] for result in results] == ["1", "2"]
    assert results[0].code_sha256 == results[1].code_sha256 and not results[0].inputs


def test_a_subclass_of_a_shipped_method_is_a_users_code_but_shares_its_stages(home, capsys):
    from fewdiv.baselines.controls import RandomPartitions

    class Mine(RandomPartitions):
        def partition(self, data, run):
            print("partition")
            return [np.arange(len(data)) % 2]

    for _ in range(2):
        evaluate(Mine, budget="smoke")
    assert capsys.readouterr().out == "partition\n" * 2
    assert {path.name.partition("-")[0] for path in home.glob("fits/*.safetensors")} == {
        "meta_train",
        "warm_start",
    }


@pytest.mark.parametrize(("declaration", "calls"), [("", 2), ("head.reusable = True", 1)])
def test_a_users_head_asks_for_itself_and_shipped_features_are_reused(declaration, calls, home, capsys):
    head = "def head(support, targets, query):\n print('head')\n return query @ support.mT @ targets\n"
    Path("h.py").write_text(head + declaration)
    evaluate("pixel-ridge", options={"head": "h.py:head"})
    stored = {path: path.stat().st_mtime_ns for path in home.glob("fits/features-*.safetensors")}
    evaluate("pixel-ridge", options={"head": "h.py:head"})
    assert capsys.readouterr().out == "head\n" * calls
    assert (
        {path: path.stat().st_mtime_ns for path in home.glob("fits/features-*.safetensors")} == stored != {}
    )


def test_a_function_that_is_handed_in_is_computed_again(monkeypatch):
    def encode(images):
        import os

        return images[:, int(os.environ["C"])]

    accuracies = []
    for channel in (RED, BLUE):
        monkeypatch.setenv("C", str(channel))
        accuracies.append(evaluate(encode)[0].accuracy)
    assert accuracies[0] > 90 and accuracies[1] < 70


@pytest.mark.parametrize(("declaration", "hints"), [("", 1), ("reusable = True", 0)])
def test_a_long_fit_that_is_not_kept_says_how_to_keep_it(declaration, hints, monkeypatch, capsys):
    write("__import__('time').sleep(0.6) or 0", declaration)
    monkeypatch.setattr(run_module, "LONG_SECONDS", 0.5)
    evaluate(shots="1,5")
    assert capsys.readouterr().err.count("set `reusable = True` on M") == hints


@pytest.mark.parametrize("kind", ["method", "features", "partitions"])
def test_a_new_method_shows_the_declaration_in_a_comment(kind):
    assert run_cli("new", "mine", "--kind", kind).code == 0
    assert "    # reusable = True\n" in Path("submissions/mine/method.py").read_text()


def test_fresh_outdates_the_results_of_the_fit_that_it_replaces(monkeypatch):
    write('os.environ["C"]', "reusable = True")
    monkeypatch.setenv("C", str(BLUE))
    (before,) = evaluate(shots=3)
    monkeypatch.setenv("C", str(RED))
    evaluate(fresh=True)
    (after,) = evaluate(shots=3)
    assert before.accuracy < 70 and after.accuracy > 90
    assert logged() == ["fit", "fit"]


HEAD = """
import functools, os, fewdiv
SIGN = int(os.environ["SIGN"])

{decorator}
def head(support, targets, query):
    return SIGN * fewdiv.toolkit.ridge_scores(support, targets, query)
{declaration}
"""


@pytest.mark.parametrize(
    ("decorator", "declaration"),
    [("", "head.reusable = True"), ("@functools.wraps(fewdiv.toolkit.centroid_scores)", "")],
)
def test_a_head_is_not_reused_when_its_global_has_changed(decorator, declaration, monkeypatch):
    Path("h.py").write_text(HEAD.format(decorator=decorator, declaration=declaration))
    accuracies = []
    for sign in ("1", "-1"):
        monkeypatch.setenv("SIGN", sign)
        accuracies.append(evaluate("pixel-ridge", options={"head": "h.py:head"})[0].accuracy)
    assert accuracies[0] > 60 and sum(accuracies) == pytest.approx(100)


SESSION = """
import pathlib, sys, fewdiv, helper

class M(fewdiv.FeatureMethod):
    reusable = True

    def embed(self, images):
        import helper
        return images[:, helper.CHANNEL].mean((1, 2))[:, None]

if __name__ == "__main__":
    if sys.argv[1:]:
        pathlib.Path("helper.py").write_text(sys.argv[1])
    print(fewdiv.evaluate(M, "toy", episodes=20)[0].accuracy)
"""


def test_a_session_that_runs_an_outdated_module_does_not_serve_later_ones():
    Path("session.py").write_text(SESSION)
    Path("helper.py").write_text(f"CHANNEL = {BLUE}")
    command = [sys.executable, "-B", "session.py"]
    assert float(subprocess.check_output([*command, f"CHANNEL = {RED}"])) < 70
    assert float(subprocess.check_output(command)) > 90


def test_both_records_of_an_upgraded_library_count(tmp_path, monkeypatch):
    for version in ("1.0", "2.0"):
        record = tmp_path / "libs" / f"mine-{version}.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(f"Name: mine\nVersion: {version}\n")
        (record / "RECORD").write_text("mine.py,,\n")
    (tmp_path / "libs" / "mine.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "libs")
    assert versions_of(["mine"]) == {"mine": "1.0 or 2.0"}
