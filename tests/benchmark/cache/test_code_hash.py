import re
import subprocess
import sys

import pytest

from fewdiv.cache.code_hash import CodeHash
from fewdiv.methods.registry import find_method

SOURCE = '''
import functools
import torch

RATE = 0.5
TABLE = {"sizes": [1, 2], "tensor": torch.ones(2)}

@functools.cache
def helper(x, power=2):
    """Docs."""
    return dict(first=x**power * RATE)

def unrelated():
    return 1

class Base:
    @property
    def size(self):
        return TABLE["sizes"][0]

class Model(Base):
    depth = 3

    @torch.no_grad()
    def run(self):
        return [helper(x) for x in range(7) if x in {"a", "b"}]

def make(offset):
    return lambda: (Model(), offset)

root = make(10)
'''


def digest(source):
    scope = {"__name__": "__main__"}
    exec(source, scope)
    return CodeHash(scope["root"]).hexdigest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[
            ("0.5", "0.6"),
            ("[1, 2]", "[1, 3]"),
            ("ones", "zeros"),
            ("power=2", "power=3"),
            ("* RATE", "+ RATE"),
        ],
        *[("[0]", "[1]"), ("depth = 3", "depth = 4"), ("range(7)", "range(8)"), ('"b"', '"c"')],
        *[("make(10)", "make(11)"), ("first=", "second=")],
    ],
)
def test_whatever_the_code_reaches_counts(old, new):
    assert digest(SOURCE.replace(old, new)) != digest(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [("return 1", "return 2"), ("Docs.", "Other."), ('    """Docs."""\n', ""), ("RATE =", "# why\n\nRATE =")],
)
def test_comments_and_unreached_code_do_not(old, new):
    assert digest(SOURCE.replace(old, new)) == digest(SOURCE)


@pytest.mark.parametrize(
    ("top", "inside"),
    [
        ("import NAME", "x = NAME.used()"),
        ("", "from NAME import used; x = used()"),
        ("", "import NAME; x = NAME.used()"),
    ],
)
def test_a_neighbouring_file_is_followed(tmp_path, top, inside):
    digests = []
    for number, (used, unused) in enumerate([(1, 1), (1, 2), (2, 1)]):
        folder = tmp_path / str(number)
        folder.mkdir()
        (folder / "neighbour.py").write_text(f"def used(): return {used}\ndef unused(): return {unused}\n")
        source = f"import fewdiv\n{top}\nclass M(fewdiv.Method):\n    def fit(self): {inside}\n"
        (folder / "m.py").write_text(source.replace("NAME", "neighbour"))
        digests.append(find_method(f"{folder}/m.py:M").code_sha256)
    assert digests[0] == digests[1] != digests[2]


def test_the_encoder_does_not_depend_on_the_learner():
    from fewdiv.dress.fdae import train_fdae
    from fewdiv.toolkit import meta_train

    encoder, learner = set(CodeHash(train_fdae).files.values()), set(CodeHash(meta_train).files.values())
    assert "fewdiv.toolkit.maml.blocks" in learner - encoder
    assert "fewdiv.dress.fdae" in encoder - learner


def test_every_shipped_method_hashes_the_same_in_a_fresh_process():
    script = (
        "from fewdiv.methods.submission import submission_folders as folders\n"
        "from fewdiv.methods.registry import find_method\n"
        "hashes = {name: find_method(name).code_sha256 for name in folders()}\n"
    )
    here = {}
    exec(script, here)
    fresh = subprocess.run([sys.executable, "-Pc", script + "print(hashes)"], capture_output=True, text=True)
    assert fresh.stdout.strip() == str(here["hashes"]), fresh.stderr


PRELUDE = "import argparse, enum, functools, logging, numpy, torch\n"
WRAPPER = "class D:\n def __init__(s, f): functools.update_wrapper(s, f)\n def __call__(s): return N\n"


@pytest.mark.parametrize(
    "source",
    [
        "x = torch.nn.Identity(); x.temperature = N",
        "x = torch.nn.LazyLinear(N)",
        "x = argparse.Namespace(rate=N, act=lambda: 0)",
        "x = numpy.random.default_rng(N)",
        "x = torch.Generator().manual_seed(N)",
        "def other(): return N\ndef x(name): return globals()[name]()",
        "x = functools.singledispatch(lambda v: 0); x.register(int, lambda v: N)",
        "x = torch.autocast('cpu', enabled=N == 1)(lambda: 0)",
        "class E(enum.Enum):\n A = 0\n def f(self): return N\nx = E.A",
        WRAPPER + "x = D(lambda: 0)",
    ],
)
def test_less_direct_routes_count(source):
    first, again, second = (
        digest(PRELUDE + re.sub(r"\bN\b", number, source) + "\nroot = lambda: x") for number in "112"
    )
    assert first == again != second


def test_a_logger_does_not_count():
    source = PRELUDE + "log = logging.getLogger('NAME')\nroot = lambda: log"
    assert digest(source.replace("NAME", "other")) == digest(source)
