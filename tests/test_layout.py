"""Imports follow the layout's direction, lazy ones included."""

import ast
from importlib.util import resolve_name

import pytest
from helpers import REPOSITORY

import fewdiv
import fewdiv.dress
import fewdiv.toolkit

# Besides itself and `benchmark`.
MAY_IMPORT = {
    "benchmark": set(),
    "dress": set(),
    "baselines": set(),
    "leaderboard": set(),
    "submissions": {"dress"},
    "studies": {"dress", "baselines", "leaderboard", "submissions"},
    "cli": {"dress", "baselines", "leaderboard", "submissions", "studies"},
}
PUBLIC = {
    f"{module.__name__}{ending}"
    for module in (fewdiv, fewdiv.toolkit, fewdiv.dress)
    for ending in ("", *(f".{name}" for name in module.__all__))
}


def imports_of(source, package):
    """The full name of everything that `source` takes from fewdiv."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name for name in names if name.split(".")[0] == "fewdiv"}


def imports_in(folder):
    for path in sorted((REPOSITORY / folder).rglob("*.py")):
        parts = path.relative_to(REPOSITORY).parent.parts
        package = ".".join(["fewdiv", *parts[folder == "benchmark" :]])
        for name in imports_of(path.read_text("utf-8"), package):
            yield path, name


def folder_of(name):
    second = [*name.split("."), ""][1]
    return second if second in MAY_IMPORT else "benchmark"


def test_relative_and_lazy_imports_are_seen():
    source = "import torch\nfrom .. import dress\ndef f():\n    from ..cli.main import app"
    assert set(map(folder_of, imports_of(source, "fewdiv.runs"))) == {"dress", "cli"}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_no_import_goes_against_the_layout(folder):
    allowed, found = {folder, "benchmark", *MAY_IMPORT[folder]}, list(imports_in(folder))
    assert found
    assert [(path, name) for path, name in found if folder_of(name) not in allowed] == []


def test_facet_uses_the_public_interface_alone():
    names = {name for _, name in imports_in("submissions/facet")}
    assert {name for name in names if not name.startswith("fewdiv.submissions.facet.")} <= PUBLIC
