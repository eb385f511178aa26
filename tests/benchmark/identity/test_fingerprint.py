"""A value or a piece of code has the same hash each time, and another after any change."""

import importlib
import linecache
import re
import subprocess
import sys
import uuid

import pytest

from fewdiv.identity.code import source_digest
from fewdiv.identity.fingerprint import Fingerprint
from fewdiv.methods.registry import find_method

SOURCE = '''
import functools
import torch

RATE = 0.5
TABLE = {"sizes": [1, 2], "tensor": torch.ones(2)}
images = "a global that only shares a local's name"

@functools.cache
def helper(x, power=2):
    """Docs."""
    images = x**power
    return dict(first=images * RATE)

def unrelated():
    return 1

class Base:
    @property
    def size(self):
        return TABLE["sizes"][0]

class Model(Base):
    """More."""
    depth = 3

    @torch.no_grad()
    def helper(self):
        return [helper(x) for x in range(7) if x in {"a", "b"}]

def make(offset):
    return lambda: (Model(), offset)

root = make(10)
'''


def run_cell(source):
    """The globals after running `source` as a notebook runs a cell."""
    name, scope = f"<cell {uuid.uuid4()}>", {"__name__": "__main__"}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return scope


def digest(source):
    fingerprint = Fingerprint(run_cell(source)["root"])
    assert not fingerprint.unhashable
    return fingerprint.key()


@pytest.mark.parametrize(
    "edit",
    [
        *[
            ("0.5", "0.6"),
            ("[1, 2]", "[1, 3]"),
            ("ones", "zeros"),
            ("power=2", "power=3"),
            ("* RATE", "+ RATE"),
        ],
        *[("[0]", "[1]"), ("depth = 3", "depth = 4"), ("range(7)", "range(8)"), ('"b"', '"c"')],
        *[("make(10)", "make(11)"), ("first=", "second="), ("no_grad", "enable_grad")],
    ],
)
def test_whatever_the_code_reaches_counts(edit):
    assert digest(SOURCE.replace(*edit)) != digest(SOURCE)


@pytest.mark.parametrize(
    "edit",
    [
        *[("return 1", "return 2"), ("Docs.", "Other."), ('    """Docs."""\n', ""), ("More.", "Less.")],
        *[("RATE =", "# why\n\nRATE ="), ("x**power", "(x ** power)"), ("only shares", "has")],
    ],
)
def test_comments_and_other_cells_do_not(edit):
    assert digest(SOURCE.replace(*edit)) == digest(SOURCE)


PRELUDE = """
import argparse, collections, contextlib, dataclasses, enum, functools, io, logging, random, re
import threading, types, typing, weakref, numpy, pydantic, torch
"""
ROUTES = [
    "x = torch.nn.Identity(); x.temperature = N",
    "x = torch.nn.LazyLinear(N); x = x.weight, x.out_features",
    "x = torch.nn.Sequential(torch.nn.Softmax(N))",
    "x = torch.eye(3)[N].to_sparse()",
    "x = argparse.Namespace(rate=N, act=lambda: 0)",
    "x = numpy.random.default_rng(N)",
    "x = numpy.random.default_rng(0); x.random(N)",
    "x = numpy.random.RandomState(N)",
    "x = random.Random(N).random",
    "x = torch.Generator().manual_seed(0); torch.rand(N, generator=x)",
    "x = torch.utils.data.TensorDataset(torch.tensor([N]))",
    "x = torch.distributions.Normal(0.0, float(N))",
    "x = collections.defaultdict(lambda: N)",
    "x = collections.deque(maxlen=N)",
    "x = io.BytesIO(bytes([N]))",
    "x = re.compile('a' * 300 + 'N')",
    "x = iter(range(N))",
    "x = numpy.ma.masked_equal([1, 2], N)",
    "y = torch.tensor(N); x = weakref.ref(y)",
    "x = [lambda: 1, lambda: 2][N - 1]",
    "x = functools.singledispatch(lambda v: 0); x.register(int, lambda v: N); x(0)",
    "x = functools.partial(max, N)",
    "x = torch.autocast('cpu', enabled=N == 1)(lambda: 0); x()",
    "x = torch.vmap(lambda v: v, in_dims=N)",
    "x = torch.compile(lambda: N)",
    "@contextlib.contextmanager\ndef x(): yield N",
    "async def x(): return N",
    "def x(): pass\nx.rate = N",
    "def x():\n  match 0:\n    case N: pass",
    "class x:\n @property\n def p(s): pass\n @p.setter\n def p(s, v): s.v = N",
    "class x:\n @functools.cached_property\n def p(s): return N",
    "class x:\n @classmethod\n def p(s): return N",
    "class M(type):\n def __call__(c): return N\nclass x(metaclass=M): pass",
    "class C:\n __slots__ = ('v',)\nx = C(); x.v = N",
    "class C:\n def __getstate__(s): return {}\nx = C(); x.v = N",
    "class C(dict):\n __getattr__ = dict.get\nx = C(v=N)",
    "class C:\n def cache_key(s): return 0\nx = C(); x.v = N",
    "class E(enum.Enum):\n A = 0\n def f(self): return N\nx = E.A",
    "class x(typing.NamedTuple):\n v: 'int' = N",
    "class x(pydantic.BaseModel):\n v: int = N",
    "@dataclasses.dataclass\nclass x:\n v: list = dataclasses.field(default_factory=lambda: [N])",
    "x = dataclasses.make_dataclass('x', [('v', int, N)])",
    "x = types.MethodType(lambda self: N, 0)",
    "class D:\n def __call__(s): return N\nx = functools.update_wrapper(D(), lambda: 0)",
]


@pytest.mark.parametrize("route", ROUTES)
def test_less_direct_routes_count(route):
    sources = [PRELUDE + re.sub(r"\bN\b", number, route) + "\nroot = lambda: x" for number in "112"]
    first, again, second = map(digest, sources)
    assert first == again != second


@pytest.mark.parametrize(
    "value",
    ["logging.getLogger(str(random.random()))", "threading.Lock()", "random.random", "numpy.random.rand"],
)
def test_the_surroundings_do_not_count(value):
    source = f"{PRELUDE}x = {value}\nrandom.random(), numpy.random.rand()\nroot = lambda: x"
    assert digest(source) == digest(source)


def test_what_cannot_be_hashed_is_named():
    root = run_cell("x = (i for i in [1])\nroot = lambda: x")["root"]
    assert "`x` holds a generator" in Fingerprint(root).unhashable


def test_code_that_was_edited_after_its_import_is_not_taken_for_the_new_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "edited.py").write_text("def value(): return 1")
    module = importlib.import_module("edited")
    (tmp_path / "edited.py").write_text("def value(): return 2")
    of_old_code = Fingerprint(module.value).key()
    assert Fingerprint(importlib.reload(module).value).key() != of_old_code
    del sys.modules["edited"]


def test_a_files_hash_is_the_same_in_every_version_of_python(tmp_path):
    """The hash was taken under Python 3.11 to 3.14, whose f-strings, classes and calls have other trees."""
    source = (
        "class A(B):\n  def f(self, *a, k=None):\n    return f'{a!r:>{k}} {k[\"x\"]:.2f}', g(), {1: 'é'.x}\n"
    )
    (tmp_path / "m.py").write_text(source, "utf-8")
    assert source_digest(str(tmp_path / "m.py"))[:16] == "4bea546c7b05ef7c"


@pytest.mark.parametrize(
    ("top", "inside"),
    [
        ("import NAME", "x = NAME.used()"),
        ("", "from NAME import used; x = used()"),
        ("", "import NAME; x = NAME.used()"),
        ("", "from . import NAME as other; x = other.used()"),
    ],
)
def test_a_neighbouring_file_counts_whole(tmp_path, top, inside):
    keys = []
    for number, (used, unused) in enumerate([(1, 1), (1, "1  # why"), (1, 2), (2, 1)]):
        folder = tmp_path / str(number)
        folder.mkdir()
        (folder / "neighbour.py").write_text(f"def used(): return {used}\ndef unused(): return {unused}\n")
        source = f"import fewdiv\n{top}\nclass M(fewdiv.Method):\n    def fit(self): {inside}\n"
        (folder / "m.py").write_text(source.replace("NAME", "neighbour"))
        source = find_method(f"{folder}/m.py:M")
        keys.append((source.code_key, source.code_sha256))
    assert keys[0] == keys[1] and len({key for pair in keys for key in pair}) == 6


def test_every_shipped_method_has_the_same_hashes_in_a_fresh_process():
    script = (
        "from fewdiv.methods.submission import submission_folders as folders\n"
        "from fewdiv.methods.registry import find_method\n"
        "hashes = [(each.code_sha256, each.code_key) for each in map(find_method, folders())]\n"
    )
    here = {}
    exec(script, here)
    fresh = subprocess.run([sys.executable, "-Pc", script + "print(hashes)"], capture_output=True, text=True)
    assert fresh.stdout.strip() == str(here["hashes"]), fresh.stderr
