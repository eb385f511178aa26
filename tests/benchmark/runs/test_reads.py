"""A reused result follows every file that its method opened, however the path was built."""

import errno
import fcntl
import functools
import os
import shutil
import subprocess
import sys
import types
from importlib import metadata
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import run_cli
from toy import Centroid, make_toy

import fewdiv
from fewdiv import files
from fewdiv.identity.reads import files_among, recording

METHOD = """
import glob, json, os, h5py, numpy, torch, fewdiv
from pathlib import Path
from safetensors.torch import load_file
{top}

def chosen(run):
    return {stage}

class M(fewdiv.FeatureMethod):
    reusable = True

    def __init__(self, options, device):
        super().__init__(options, device)
        self.channel = {init}

    def fit(self, data, run):
        print("fitting")
        self.channel = self.channel + int(run.stage(chosen)) + int({fit})

    def embed(self, images):
        return images[:, self.channel + int({embed})].mean((1, 2))[:, None]
"""
# Red is tested in the toy suite and blue is not, so the score says which channel was used.
RED, BLUE = 0, 2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    make_toy()
    (tmp_path / "work" / "ckpt").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")


def write_method(top="", **places):
    Path("m.py").write_text(
        METHOD.format(top=top, **dict.fromkeys(["init", "stage", "fit", "embed"], 0) | places)
    )


def evaluate(**how):
    return fewdiv.evaluate("m.py:M", "toy", **{"episodes": 20} | how)


class Constant(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.register_buffer("value", torch.tensor(value))


def save_h5(channel):
    with h5py.File("c.h5", "w") as file:
        file["value"] = channel


def save_newest(channel):
    for path in Path("ckpt").iterdir():
        path.unlink()
    Path(f"ckpt/epoch{channel}").touch()


def save_text(channel):
    Path("c.json").write_text(str(channel))


READ_TEXT = 'json.loads(Path("c.json").read_text())'
SCRIPTED = """
import torch
@torch.jit.script
def inner():
    return {}
@torch.jit.script
def get():
    return inner()
"""
READERS = {
    **{f"in {place}": ({place: READ_TEXT}, save_text) for place in ("init", "stage", "fit", "embed")},
    "a memoised loader": (
        {
            "top": f"import functools\nload = functools.cache(lambda: {READ_TEXT})",
            "fit": "0 * load()",
            "embed": "load()",
        },
        save_text,
    ),
    "on import": ({"top": f"VALUE = {READ_TEXT}", "stage": "VALUE"}, save_text),
    "a joined path": (
        {"fit": 'torch.load(os.path.join("ckpt", "best" + ".pth.tar"))'},
        lambda channel: torch.save(torch.tensor(channel), "ckpt/best.pth.tar"),
    ),
    "safetensors": (
        {"stage": 'load_file("ckpt/w")["value"]'},
        lambda channel: safetensors.torch.save_file({"value": torch.tensor(channel)}, "ckpt/w"),
    ),
    "TorchScript": (
        {"fit": 'torch.jit.load("net").value'},
        lambda channel: torch.jit.script(Constant(channel)).save("net"),
    ),
    "HDF5": ({"fit": 'h5py.File("c.h5")["value"][()]'}, save_h5),
    "a listing": ({"fit": 'max(glob.glob("ckpt/*"))[-1]'}, save_newest),
    "a scripted helper": (
        {"top": "import util", "stage": "util.get()"},
        lambda channel: Path("util.py").write_text(SCRIPTED.format(channel)),
    ),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("reader", READERS)
def test_a_changed_file_gives_a_new_result_and_the_old_one_stays_cached(reader, capsys):
    places, save = READERS[reader]
    write_method(**places)
    save(RED)
    (red,) = evaluate()
    save(BLUE)
    (blue,) = evaluate()
    assert red.accuracy > 90 and blue.accuracy < 70
    assert red.inputs.keys() == blue.inputs.keys()
    assert (red.inputs, red.version_sha256) != (blue.inputs, blue.version_sha256)
    if reader not in ("TorchScript", "HDF5"):  # whose files differ each time that they are saved
        save(RED)
        capsys.readouterr()
        (again,) = evaluate()
        assert (again.path, capsys.readouterr().out) == (red.path, "")
        assert again.reused > blue.created


def test_inputs_are_named_without_the_users_folders(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/w.txt").write_text("0")
    save_text(RED)
    write_method(fit=READ_TEXT, stage=f"Path({str(tmp_path / 'elsewhere/w.txt')!r}).read_text()")
    zero = "5feceb66ffc86f38d952786c6d696c79c2dbc239dd4e91b46729d73a27fb57e9"  # printf 0 | sha256sum
    assert evaluate()[0].inputs == {"c.json": zero, "elsewhere/w.txt": zero}


def test_a_file_that_the_fit_wrote_is_no_input():
    write_method(fit='torch.save(run.seed, "best.pt") or 0 * torch.load("best.pt")')
    assert [result.inputs for result in evaluate(seeds="0-1")] == [{}, {}]


def test_the_class_of_an_unpickled_model_counts():
    torch.save(Constant(1), "whole.pt")
    with recording() as reads:
        torch.load("whole.pt", weights_only=False)
        save_h5(1)
    assert files_among(reads).keys() == {"whole.pt", __file__}


def test_a_file_that_was_missing_counts():
    with recording() as reads, pytest.raises(FileNotFoundError):
        np.load("later.npy")
    assert files_among(reads) == {"later.npy": "absent"}


@pytest.mark.parametrize(
    ("files", "is_label_free"),
    [
        ({"settings": b"rate = 1"}, True),
        ({"weights.dat": bytes(range(256))}, False),
        ({"weights.json": b"1," * 600_000}, False),
        ({f"{number}.txt": b"1" for number in range(150)}, False),
        ({f"{number}.txt": b"1" for number in range(150)} | {"z.pt": b"\x80\x02"}, False),
    ],
)
def test_whatever_may_hold_weights_leaves_the_label_free_track(files, is_label_free):
    for name, content in files.items():
        Path("ckpt", name).write_bytes(content)
    write_method(fit='0 * len([path.read_bytes() for path in Path("ckpt").iterdir()])')
    (result,) = evaluate()
    assert result.supervised == result.fitted_elsewhere != is_label_free
    assert f"ckpt/{max(files, key=lambda name: len(files[name]))}" in result.inputs


def test_a_result_names_the_libraries_that_its_method_used():
    write_method(top="def mean(): import sklearn; return 0", fit="mean()", embed="0 * len(h5py.__name__)")
    versions = evaluate()[0].versions
    assert {name: versions[name] for name in ("scikit-learn", "h5py")} == {
        name: metadata.version(name) for name in ("scikit-learn", "h5py")
    }
    assert "h5py" not in fewdiv.evaluate(Centroid, "toy", episodes=2)[0].versions


def test_a_hub_model_counts_by_its_commit():
    model = Path("hub/models--lab--net")
    (model / "refs").mkdir(parents=True)
    write_method(
        fit=f'Path("{model}/snapshots", open("{model}/refs/main").read(), "config.json").read_text()'
    )
    for commit, channel in (("a" * 40, RED), ("b" * 40, BLUE)):
        (model / "snapshots" / commit).mkdir(parents=True)
        (model / "snapshots" / commit / "config.json").write_text(str(channel))
        (model / "refs/main").write_text(commit)
        (result,) = evaluate()
        assert result.inputs == {"hf:lab/net": commit}
        assert (result.accuracy > 90) == (channel == RED)


def test_an_unrelated_edit_keeps_a_stage(home):
    save_text(RED)
    write_method(stage=READ_TEXT)
    evaluate()
    write_method(stage=READ_TEXT, embed="1")
    evaluate()
    assert [len(list(home.glob(f"fits/{name}-*.safetensors"))) for name in ("chosen", "fit")] == [1, 2]


def test_only_a_stage_that_asks_for_the_ways_depends_on_them(capsys):
    def asks(run):
        print("asks")
        return getattr(run, "wa" + "ys")

    def outer(run):
        return run.stage(asks)

    def encoder(run):
        print("encoder")
        return types.SimpleNamespace(ways="only a name").ways

    runs = [fewdiv.Run(ways=ways) for ways in (2, 3, 2)]
    assert [run.stage(asks) for run in runs] == [run.stage(outer) for run in runs] == [2, 3, 2]
    assert {run.stage(encoder) for run in runs} == {"only a name"}
    assert capsys.readouterr().out.split() == ["asks", "asks", "encoder"]


def test_a_checkpoint_is_not_resumed_once_its_file_has_changed(monkeypatch):
    def add_up(run):
        totals = []
        for step in run.loop("Adding", 4, totals=totals):
            if step == 2 and os.environ.pop("STOP", None):
                raise KeyboardInterrupt
            totals.append(Path("c.json").read_text())
        return totals

    monkeypatch.setenv("FEWDIV_CHECKPOINT_SECONDS", "0")
    monkeypatch.setenv("STOP", "once")
    save_text(1)
    with pytest.raises(KeyboardInterrupt):
        fewdiv.Run().stage(add_up)
    save_text(2)
    assert fewdiv.Run().stage(add_up) == ["2"] * 4


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ('open("m.py", "a").write("M.more = 1")', "code of M, or of fewdiv, has changed"),
        ('__import__("toy").make_toy(salt=1).info.concepts', "The data set.* toy"),
    ],
)
def test_a_sweep_stops_when_its_code_or_data_changes(edit, message, home):
    write_method(embed=f"0 if os.path.exists('edited') else bool(Path('edited').touch() or {edit}) * 0")
    with pytest.raises(fewdiv.RunError, match=message):
        evaluate(seeds="0-1")
    assert not list(home.glob("results/M/toy/*seed1*"))


def test_a_sweep_stops_when_a_file_of_constants_changes():
    Path("config.py").write_text("CHANNEL = 0")
    write_method(
        top="from config import CHANNEL", fit="CHANNEL + 0 * Path('config.py').write_text('CHANNEL = 2')"
    )
    with pytest.raises(fewdiv.RunError, match="has changed since this sweep began"):
        evaluate(seeds="0-1")


def test_every_seed_of_a_class_with_a_memoised_loader_names_its_file():
    load = functools.cache(lambda: Path("c.json").read_text())

    class Loading(Centroid):
        def predict(self, support, labels, query):
            return super().predict(support, labels, query) + int(load())

    save_text(RED)
    assert [list(result.inputs) for result in fewdiv.evaluate(Loading, "toy", episodes=2, seeds="0-1")] == [
        ["c.json"]
    ] * 2


def test_a_finished_result_outlives_the_cache(home, capsys):
    save_text(RED)
    write_method(fit=READ_TEXT)
    evaluate()
    shutil.rmtree(home / "fits")
    evaluate()
    assert capsys.readouterr().out == "fitting\n"


def test_a_sweep_says_which_file_changed_under_it(monkeypatch):
    from fewdiv.runs import evaluation

    run_job, channels = evaluation.run_job, iter([RED, BLUE])
    monkeypatch.setattr(evaluation, "run_job", lambda *job: save_text(next(channels)) or run_job(*job))
    write_method(fit=READ_TEXT)
    with pytest.raises(fewdiv.RunError, match=r"c.json, which M reads, changed during this sweep"):
        evaluate(seeds="0-1")


def test_a_global_that_differs_in_each_process_stops_no_sweep():
    write_method(top="import time; STARTED = time.time()", fit="STARTED < 0")
    assert len(evaluate(seeds="0-1")) == 2


def test_a_fully_cached_run_writes_nothing_that_matters(monkeypatch):
    (first,) = fewdiv.evaluate("pixel-ridge", "toy", episodes=5)

    def read_only(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "mkdir", read_only)
    assert fewdiv.evaluate("pixel-ridge", "toy", episodes=5) == [first]
    with pytest.raises(fewdiv.RunError, match=r"read-only.*FEWDIV_HOME"):
        fewdiv.evaluate("pixel-ridge", "toy", episodes=5, seeds=1)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_without_flock_a_dead_hosts_lock_runs_out(code, monkeypatch, capsys):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    killed = (
        "import os, socket, filelock; socket.gethostname = lambda: 'node7'\n"
        "lease = filelock.SoftFileLease('work.lock.lease', lease_duration=0.3); lease.acquire(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", killed], check=True)
    assert "node7" in Path("work.lock.lease").read_text()
    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(files, "LEASE_SECONDS", 0.3)
    with files.locked(Path("work.lock"), "the fit"):
        assert "node7" not in Path("work.lock.lease").read_text()
    assert "Waiting for another process" in capsys.readouterr().err
    assert run_cli("eval", "-m", "pixel-ridge", "-s", "toy", "--budget", "smoke").code == 0
