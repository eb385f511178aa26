import pytest
from helpers import run_cli

from fewdiv.methods.registry import find_method
from fewdiv.methods.scaffold import KINDS


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_each_template_keeps_the_contract(kind):
    assert run_cli("new", "my-idea", "--kind", kind).code == 0
    code, out, err = run_cli("check", "my-idea")
    assert code == 0, out + err
    assert run_cli("verify", "submissions/my-idea").code == 0


@pytest.mark.parametrize("name", ["3d.v2+", "none", "tensor", "中", "café"])
def test_unusual_names_give_working_code(name):
    run_cli("new", name)
    assert find_method(name).name == name


@pytest.mark.parametrize("name", ["a b", "../up", "", "a.py", "a\n", "MINE", "fsda"])
def test_bad_or_taken_names_write_nothing(name, tmp_path):
    run_cli("new", "mine")
    before = set(tmp_path.rglob("*"))
    assert run_cli("new", name).code == 2
    assert set(tmp_path.rglob("*")) == before


def test_an_unknown_kind():
    assert "Did you mean 'features'" in run_cli("new", "a", "--kind", "feature").err
