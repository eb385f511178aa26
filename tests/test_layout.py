"""The rules of the layout that `lint-imports` cannot check, since they concern names, not modules."""

import ast
from importlib.util import resolve_name

from helpers import REPOSITORY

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
    import fewdiv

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
