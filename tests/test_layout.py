"""The rules of the layout that `lint-imports` cannot check, since they concern names, not modules."""

import ast
from importlib import import_module
from importlib.util import resolve_name

import pytest
from helpers import REPOSITORY

import fewdiv

FOLDERS = ("baselines", "cli", "dress", "leaderboard", "studies", "submissions")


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


def imports_in(folder, package):
    """Pairs of a file and a name that it takes from fewdiv. `folder` is imported as `package`."""
    for path in sorted(folder.rglob("*.py")):
        subpackage = ".".join([package, *path.relative_to(folder).parent.parts])
        for name in sorted(imports_of(path.read_text("utf-8"), subpackage)):
            yield path.relative_to(REPOSITORY).as_posix(), name


def test_relative_and_lazy_imports_are_seen():
    source = "import torch\nfrom .. import dress\ndef f():\n    from ..cli.main import app"
    assert imports_of(source, "fewdiv.runs") == {"fewdiv.dress", "fewdiv.cli.main.app"}


def test_the_core_does_not_go_round_its_layers_through_the_public_names():
    shortcuts = {"fewdiv", *(f"fewdiv.{name}" for name in fewdiv.__all__)} - {"fewdiv.toolkit"}
    imports = list(imports_in(REPOSITORY / "benchmark", "fewdiv"))
    assert imports
    assert [(path, name) for path, name in imports if name in shortcuts] == []


def test_the_links_show_the_whole_package():
    """A missing link hides a module from editors, mypy and `lint-imports`."""
    core = REPOSITORY / "benchmark"
    entries = [path for path in core.iterdir() if path.suffix in (".py", ".pyi") or any(path.glob("*.py"))]
    entries += [REPOSITORY / folder for folder in FOLDERS]
    links = REPOSITORY / ".links" / "fewdiv"
    fixes = [
        f"ln -s ../../{entry.relative_to(REPOSITORY).as_posix()} .links/fewdiv/"
        for entry in entries
        if not (links / entry.name).exists()
    ]
    fixes += [f"git rm .links/fewdiv/{link.name}" for link in links.iterdir() if not link.exists()]
    assert not fixes, f"Run `{'; '.join(fixes)}`"


def public_names(*modules):
    """Each module, and all that it exports."""
    names = set(modules)
    for module in modules:
        names |= {f"{module}.{name}" for name in import_module(module).__all__}
    return names


def shipped_methods():
    """Each folder of methods, with its package and the modules whose public names it may use."""
    yield "baselines", "fewdiv.baselines", ["fewdiv", "fewdiv.toolkit"]
    yield "dress", "fewdiv.dress", ["fewdiv", "fewdiv.toolkit"]
    for name in sorted({path.parent.name for path in REPOSITORY.glob("submissions/*/*.py")}):
        yield (
            f"submissions/{name}",
            f"fewdiv.submissions.{name}",
            ["fewdiv", "fewdiv.toolkit", "fewdiv.dress"],
        )


@pytest.mark.parametrize(("folder", "package", "modules"), list(shipped_methods()))
def test_shipped_methods_use_only_what_outsiders_can(folder, package, modules):
    public = public_names(*modules)
    imports = list(imports_in(REPOSITORY / folder, package))
    assert imports
    from_elsewhere = [(path, name) for path, name in imports if not name.startswith(f"{package}.")]
    assert [(path, name) for path, name in from_elsewhere if name not in public] == []
