"""However a reusable method is edited, the cache never gives other predictions than an empty one."""

import random
import re
from pathlib import Path

import pytest
import torch
from toy import make_toy

import fewdiv

# Each makes `value()` depend on N, by another construct.
CONSTRUCTS = [
    "def value(): return N",
    "RATE = N\ndef value(): return RATE",
    "def value(rate=N): return rate",
    "def make(rate): return lambda: rate\nvalue = make(N)",
    "TABLE = {}\nfor key in 'ab': TABLE[key] = N\ndef value(): return TABLE['b']",
    "RANDOM = numpy.random.RandomState(N)\ndef value(): return int(RANDOM.randint(1000))",
    "RANDOM = random.Random(N)\ndef value(): return RANDOM.randrange(1000)",
    "torch.manual_seed(N)\nNOISE = torch.rand(1)\ndef value(): return int(1000 * NOISE)",
    "DATA = torch.utils.data.TensorDataset(torch.tensor([N]))\ndef value(): return int(DATA[0][0])",
    "PRIOR = torch.distributions.Normal(float(N), 1.0)\ndef value(): return int(PRIOR.mean)",
    "NUMBERS = (each for each in itertools.count(N))\ndef value(): return next(NUMBERS)",
    "class Box:\n @property\n def p(s): return s.v\n @p.setter\n def p(s, v): s.v = v * N\n"
    "def value():\n box = Box(); box.p = 1; return box.p",
    "class Box: rate = 0\nBox.rate = N\ndef value(): return Box.rate",
    "@dataclasses.dataclass\nclass Box:\n v: list = dataclasses.field(default_factory=lambda: [N])\n"
    "def value(): return Box().v[0]",
    "def times(by): return lambda f: lambda: by * f()\n@times(N)\ndef value(): return 1",
    "def hidden(): return N\ndef value(): return globals()['hid' + 'den']()",
    "exec('def value(): return N')",
    "torch.nn.Identity.patched = N\ndef value(): return torch.nn.Identity().patched",
    "os.environ['PATCHED'] = 'N'\ndef value(): return int(os.environ['PATCHED'])",
    "COUNT = [N]\ndef value():\n COUNT[0] += 1\n return COUNT[0]",
    "def value():\n import neighbour\n return neighbour.RATE",
    "def value(): return importlib.import_module('neigh' + 'bour').RATE",
    "def value():\n sys.path.append('other')\n import late\n del sys.modules['late'], sys.path[-1]\n"
    " return late.RATE",
    "class Mine:\n def rate(s): return N\ntorch.nn.Identity.patched = Mine\n"
    "def value(): return torch.nn.Identity.patched().rate()",
    "def register(f): torch.nn.Identity.patched = f\n@register\ndef mine(): return N\n"
    "def value(): return torch.nn.Identity.patched()",
    "RATE = N\ndef install(f): torch.nn.Identity.patched = f\n@install\ndef mine(): return RATE\n"
    "def value(): return torch.nn.Identity.patched()",
    "def value(): return int(open('rate.txt').read())",
    "@functools.cache\ndef value(): return int(open('rate.txt').read())",
]
PLACES = ["stage", "fit", "embed", "classify"]
METHOD = """
import dataclasses, functools, importlib, itertools, os, random, sys, numpy, torch, fewdiv
{construct}

def trained(run):
    return {stage}

class M(fewdiv.FeatureMethod):
    reusable = True

    def fit(self, data, run):
        self.seed = 7 * {fit} + 11 * run.stage(trained) + 13 * {fit}

    def embed(self, images):
        if not hasattr(self, "axes"):
            generator = torch.Generator().manual_seed(self.seed + 17 * {embed})
            self.axes = torch.randn(images[0].numel(), 2, generator=generator)
        return images.flatten(1) @ self.axes

    def classify(self, support, labels, query):
        return super().classify(support, labels, query.roll({classify} + {shift}, 1))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    make_toy(copies=10)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.nn.Identity, "patched", 0, raising=False)


def write(construct, number, places, shift=0):
    uses = {place: "value()" if place in places else "0" for place in PLACES}
    Path("m.py").write_text(
        METHOD.format(construct=re.sub(r"\bN\b", str(number), construct), shift=shift, **uses)
    )
    Path("neighbour.py").write_text(f"RATE = {number}")
    Path("other").mkdir(exist_ok=True)
    Path("other/late.py").write_text(f"RATE = {number}" + " " * number)  # its size tells Python of the edit
    Path("rate.txt").write_text(str(number))


def predictions(**how):
    return fewdiv.evaluate("m.py:M", "toy", episodes=12, **how)[0].predictions


@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_a_changed_prediction_never_comes_from_the_cache(construct):
    draw = random.Random(construct)
    places = draw.sample(PLACES, draw.randint(1, 3))
    seen = []
    # An edit to the construct, and then one to the head alone, which finds the stage stored.
    for step, (number, shift) in enumerate([(1, 0), (2, 0), (2, 1)]):
        write(construct, number, places, shift)
        seen.append(predictions())
        if step > 0:
            assert seen[-1] == predictions(cache=f"empty{step}", out=f"empty{step}")
    assert len(set(seen)) == 3


def test_a_stage_survives_an_edit_to_the_rest_of_its_file(capsys):
    for shift in (0, 1):
        write("def value(): print('training'); return 1", 1, ["stage"], shift)
        with Path("m.py").open("a") as file:
            file.write(f"# Edit {shift}.\nif __name__ == '__main__':\n print({shift})")
        predictions()
    assert capsys.readouterr().out == "training\n"


def test_a_fit_that_trains_a_global_is_not_stored_and_says_why(capsys):
    write(
        "STATE = {'rate': 0}\ndef value():\n STATE['rate'] += 1\n return STATE['rate']", 1, ["fit", "embed"]
    )
    predictions()
    assert "The fit of M is not cached: it changes `STATE`" in capsys.readouterr().err
    assert predictions(shots=3) == predictions(shots=3, cache="empty", out="empty")


def test_a_stage_that_trains_its_argument_is_not_stored_and_says_why(capsys):
    def train(run, net):
        torch.nn.init.ones_(net.weight)

    for _ in range(2):
        net = torch.nn.Embedding.from_pretrained(torch.zeros(1, 1))
        fewdiv.Run().stage(train, net)
        assert net.weight.item() == 1
        assert "computed again each time: it changes an argument" in capsys.readouterr().err


def test_code_without_a_file_counts_as_it_is_in_memory(capsys):
    """As in a notebook, whose cells may be run again, or only give a global another value."""
    cell = "class M(fewdiv.FeatureMethod):\n reusable = True\n"
    cell += " def embed(self, x): print('embed'); return x[:, {}]"
    scope, accuracies = {"fewdiv": fewdiv, "__name__": "__main__"}, []
    for code in (cell.format(0), "", cell.format(2), "C = 0\n" + cell.format("C"), "C = 2", "OTHER = 1"):
        exec(code, scope)
        accuracies.append(fewdiv.evaluate(scope["M"], "toy", episodes=20)[0].accuracy)
    assert [accuracy > 90 for accuracy in accuracies] == [True, True, False, True, False, False]
    assert capsys.readouterr().out == "embed\n" * 4


def test_loaded_code_counts_for_the_work_that_loads_it(capsys):
    class Plugged(fewdiv.FeatureMethod):
        reusable = True

        def embed(self, images):
            print("embed")
            return images.mean((2, 3))

        def classify(self, support, labels, query):
            return fewdiv.load_code("sign.py:sign")() * super().classify(support, labels, query)

    Path("sign.py").write_text("from neighbour import SIGN\ndef sign(): return SIGN")
    results = []
    for sign in (1, -1):
        Path("neighbour.py").write_text(f"SIGN = {sign}")
        results += fewdiv.evaluate(Plugged, "toy", episodes=20)
    assert results[0].accuracy == 100 - results[1].accuracy > 90
    assert results[0].inputs.keys() == {"sign.py", "neighbour.py"} and not results[0].supervised
    assert capsys.readouterr().out == "embed\n"


def test_a_head_follows_a_neighbour_that_the_method_imported_first():
    Path("m.py").write_text(
        "import fewdiv, neighbour\n"
        "class M(fewdiv.FeatureMethod):\n def embed(self, images): return images.mean((2, 3))"
    )
    Path("head.py").write_text(
        "import torch\nfrom neighbour import SIGN\n"
        "def head(support, targets, query): return -SIGN * torch.cdist(query, support) @ targets"
    )
    accuracies = []
    for sign in (1, -1):
        Path("neighbour.py").write_text(f"SIGN = {sign}")
        (result,) = fewdiv.evaluate("m.py:M", "toy", episodes=20, options={"head": "head.py:head"})
        accuracies.append(result.accuracy)
    assert accuracies[0] == 100 - accuracies[1] > 90
