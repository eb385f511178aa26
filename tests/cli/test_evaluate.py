import json
import re
import subprocess
import sys

import pytest
from helpers import REPOSITORY, run_cli
from PIL import Image
from toy import make_toy

import fewdiv

FAULTY = """
import fewdiv, torch

class Base(fewdiv.Method):
    def predict(self, support, labels, query):
        print("chatter")
        return self.spoil(torch.zeros(*query.shape[:2], 2))

class Fine(Base):
    def spoil(self, scores): return scores
class Raises(Base):
    def spoil(self, scores): raise KeyError("oops")
class Nan(Base):
    def spoil(self, scores): return scores.index_fill(2, torch.tensor([1]), torch.nan)
class Shape(Base):
    def spoil(self, scores): return scores[..., 0]
class Nothing(Base):
    def spoil(self, scores): pass
class Greedy(Base):
    def spoil(self, scores): raise torch.OutOfMemoryError("CUDA out of memory")
"""


def test_the_main_job(room):
    command = "eval", "--method", "dress", "--suite", "all", "--budget", "smoke"
    printed = json.loads(run_cli(*command, "--json").out)
    assert [result["suite"] for result in printed["results"]] == ["room-object", "room-scene"]
    assert len(printed["skipped"]) == 9 and all(
        "fewdiv data get" in skip["reason"] for skip in printed["skipped"]
    )
    shown = json.loads(run_cli("episodes", "--suite", "room-scene", "--episodes", 40, "--json").out)
    assert printed["results"][1]["episodes_sha256"] == shown["sha256"]
    again = run_cli(*command)
    assert not again.err and "Budget: smoke" in again.out and "Not run" in again.out
    assert "{accuracy:.2f} ± {ci95:.2f}".format(**printed["results"][0]) in again.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m dres -s toy", "Did you mean 'dress'"),
        ("-m dress -s room-objects", "Did you mean 'room-object'"),
        ("-m dress -s toy --set meta_step=1", "Did you mean 'meta_steps'"),
        ("-m dress -s toy --set meta_steps=-1", "greater than or equal to 0"),
        ("-m dress -s toy --set encoder=vae", "fdae-maps, lsd, parts or FILE.py:NAME"),
        ("-m dress -s toy --set meta_steps", "KEY=VALUE"),
        ("-m dress -s toy --shots 5,90", "Lower --shots"),
        ("-m dress -s toy --seeds 3-1", "rising range"),
        ("-m dress -s toy --episodes 0", "episodes must be"),
        ("-m dress -s toy --budget fast", "Unknown budget"),
        ("-m dress -s toy --split train", "Unknown split"),
        ("-m dress -s toy --device tpu", "Unknown device"),
        ("-m dress -s toy --jobs 0", "--jobs"),
        ("-m dress -s shapes3d", "fewdiv data get shapes3d"),
        ("-m dress -s curated --strict", "fewdiv data get smallnorb"),
        ("-m absent.py:Method -s toy", "no file"),
    ],
)
def test_bad_input_exits_with_2_before_any_training(home, arguments, message):
    make_toy()
    outcome = run_cli("eval", *arguments.split())
    assert (outcome.code, outcome.out) == (2, "") and message in outcome.err
    assert not (home / "fits").exists()


def test_absent_cuda():
    outcome = run_cli("eval", "-m", "fsda", "--device", "cuda")
    assert outcome.code == 2 and "--device cpu" in outcome.err


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Raises", "KeyError"),
        ("Nan", "NaN"),
        ("Shape", "wrong shape"),
        ("Nothing", "NoneType"),
        ("Greedy", "--set image_size"),
    ],
)
def test_a_faulty_method_exits_with_1_and_the_others_finish(tmp_path, name, message):
    make_toy()
    (file := tmp_path / "faulty.py").write_text(FAULTY)
    outcome = run_cli("eval", "-m", f"{file}:{name},{file}:Fine", "-s", "toy", "--episodes", 3, "--json")
    assert outcome.code == 1 and message in outcome.err and ("Traceback" in outcome.err) == (name == "Raises")
    assert [(r["method"], r["accuracy"]) for r in json.loads(outcome.out)["results"]] == [("Fine", 50)]


def test_a_method_without_meaning_on_a_suite_is_not_applicable():
    make_toy(test_factors=("red", "green", "blue", "noise"))
    printed = json.loads(
        run_cli("eval", "-m", "supervised-original,fsda", "-s", "toy", "--budget", "smoke", "--json").out
    )
    assert len(printed["results"]) == 1 and "not applicable" in printed["skipped"][0]["reason"]
    assert run_cli("eval", "-m", "supervised-original", "-s", "toy").code == 2


def test_the_plan_has_distinct_fits_and_knows_what_is_cached(room, home):
    command = "eval", "-m", "fsda,supervised-oracle", "--seeds", "0-1", "--budget", "smoke", "--dry-run"
    plan = json.loads(run_cli(*command, "--json").out)["plan"]
    assert [len(fit["suites"]) for fit in plan] == [2, 2, 1, 1, 1, 1] and not (home / "fits").exists()
    run_cli("eval", "-m", "fsda", "-s", "room-scene", "--budget", "smoke")
    first, second, *_ = json.loads(run_cli(*command, "--json").out)["plan"]
    assert (first["fit_cached"], first["results_cached"], second["fit_cached"]) == (True, 1, False)
    assert "Plan: 6 fits" in run_cli(*command).out


def test_lists_and_pictures(tmp_path):
    make_toy()
    assert (
        "dress" in run_cli("list", "methods").out and "meta_steps" in run_cli("list", "options", "dress").out
    )
    suites = {suite["name"]: suite["ready"] for suite in json.loads(run_cli("list", "suites", "--json").out)}
    assert (suites["toy"], suites["room-scene"], suites["lfwa"]) == (True, True, False)
    run_cli("episodes", "-s", "toy", "--png", tmp_path / "episodes.png")
    for encoder in ("fdae", "lsd"):
        run_cli(
            "inspect",
            "-m",
            "dress",
            "-s",
            "toy",
            "--budget",
            "smoke",
            "--set",
            f"encoder={encoder}",
            "--out",
            tmp_path / encoder,
        )
    assert [Image.open(path).width > 300 for path in tmp_path.rglob("*.png")] == [True] * 5


def test_the_first_command_shows_shipped_scores_and_one_command_for_absent_data(room):
    printed = run_cli("eval", "-m", "pixel-ridge", "-s", "all").out
    shipped = {each.method: each for each in shipped_results("room-object-v1-*-5shot-seed0.json")}
    pixels, best, bound = (
        f"{shipped[name].accuracy:.2f}" for name in ("pixel-ridge", "prism", "supervised-all")
    )
    assert ["room-object", "5", "0", pixels, best, "(prism)", bound] in map(str.split, printed.splitlines())
    lacking, sizes, command = printed.splitlines()[-3:]
    assert lacking.count(",") == 9 and "celeba (1.5 GB)" in sizes
    assert command.endswith("fewdiv data get smallnorb shapes3d causal3d mpi3d celeba lfwa")
    assert "Shipped" not in run_cli("eval", "-m", "pixel-ridge", "-s", "room-object", "--episodes", 10).out


def shipped_results(pattern):
    return map(fewdiv.load_result, REPOSITORY.glob(f"submissions/*/results/**/{pattern}"))


def test_help_imports_no_heavy_library():
    script = "import sys, fewdiv.cli.main; print({'torch', 'numpy', 'pandas', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-Pc", script], capture_output=True, text=True).stdout == "set()\n"


def test_long_without_a_preset_runs_quick_and_says_so():
    make_toy()
    (quick,) = fewdiv.evaluate("pixel-ridge", "toy", episodes=5)
    outcome = run_cli("eval", "-m", "pixel-ridge", "-s", "toy", "--budget", "long", "--episodes", 5, "--json")
    assert "no `long` preset, so it runs its `quick` one" in outcome.err
    long = fewdiv.load_result(json.loads(outcome.out)["results"][0]["path"])
    assert (long.budget, long.options, long.predictions) == ("long", quick.options, quick.predictions)


def test_paper_warns_of_no_gpu_and_its_plan_shows_the_memory():
    make_toy()
    flags = "-s", "toy", "--budget", "paper", "--episodes", 2, "--device", "cpu"
    assert "`paper` budget with no GPU" in run_cli("eval", "-m", "pixel-ridge", *flags).err
    assert re.search(
        r"random-partitions.* \d+\.\d GiB",
        run_cli("eval", "-m", "random-partitions", *flags, "--dry-run").out,
    )


def test_a_failed_download_stops_no_other_suite_of_a_group(room, monkeypatch):
    asked = []

    def refuse(name):
        asked.append(name)
        raise fewdiv.RunError(f"No source of {name} answered.")

    monkeypatch.setattr("fewdiv.data.download.get", refuse)
    outcome = run_cli("eval", "-m", "pixel-ridge", "-s", "all", "--budget", "smoke", "--download", "--json")
    printed = json.loads(outcome.out)
    assert [result["suite"] for result in printed["results"]] == ["room-object", "room-scene"]
    assert len(printed["skipped"]) == 9 and len(asked) == len(set(asked)) == 6
    assert outcome.code == 1 and "No source of mpi3d answered." in outcome.err


def test_a_bare_hub_id_suggests_hf():
    assert "`--method hf:facebook/dinov2-small`" in run_cli("eval", "-m", "facebook/dinov2-small").err
