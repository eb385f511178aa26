"""Whose code a file is: fewdiv's, a library's or a user's. Each kind counts in a cache key in its own way.

fewdiv counts by all of its source, a library by its version, and a user's code by its files, each one whole.
"""

import ast
import hashlib
import importlib.util
import re
import site
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from types import FunctionType
from typing import Any

from ..grouping import grouped

_LIBRARY_FOLDERS = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
# The shipped submissions that have code of fewdiv's own. Any other submission's code is its author's.
_OUR_SUBMISSIONS = "facet", "prism"


def digest(*parts: Any) -> str:
    """The SHA-256 of plain values."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@cache
def _folder(package: str) -> Path:
    spec: Any = importlib.util.find_spec(package)
    return Path(spec.origin).resolve().parent


@cache
def _our_files() -> list[Path]:
    """The source that may decide a number. The commands and the leaderboard only show numbers."""
    others = [_folder(f"fewdiv.{name}") for name in ("cli", "leaderboard", "submissions")]
    folders = map(_folder, ("fewdiv", "fewdiv.baselines", "fewdiv.dress", "fewdiv.studies"))
    files = {file for each in folders for file in each.rglob("*.py") if not set(file.parents) & set(others)}
    for name in _OUR_SUBMISSIONS:
        files.update((_folder("fewdiv.submissions") / name).glob("*.py"))
    return sorted(files)


@cache
def fewdiv_digest() -> str:
    return digest(sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in _our_files()))


@cache
def is_fewdivs(file: str | None) -> bool:
    return file is not None and Path(file).resolve() in _our_files()


@cache
def is_library(file: str) -> bool:
    """Whether a file belongs to Python or was installed by pip, into whichever folder.

    An editable install leaves its files unlisted, so they stay the user's: they change without a new version.
    """
    path = Path(file)
    if path.resolve().is_relative_to(_folder("fewdiv.submissions")):
        return False
    if file.startswith((*_LIBRARY_FOLDERS, "<frozen ")) or "site-packages" in path.parts:
        return True
    folders = {Path(entry).absolute() for entry in sys.path} & set(path.parents)
    return any(path.relative_to(folder).parts[0] in _installed_in(folder) for folder in folders)


@cache
def _installed_in(folder: Path) -> dict[str, list[metadata.Distribution]]:
    """By the name of each file and folder that was installed directly into `folder`, the libraries in it."""
    found: dict[str, list[metadata.Distribution]] = {}
    for library in metadata.distributions(path=[str(folder)]):
        for name in set(re.findall(r"^[^/,\n]+", library.read_text("RECORD") or "", re.MULTILINE)):
            found.setdefault(name, []).append(library)
    return found


def is_users(file: str, own_package: Path | None = None) -> bool:
    """The package that defines a method is its author's code, even if it is installed."""
    if is_fewdivs(file):
        return False
    return not is_library(file) or (own_package is not None and Path(file).is_relative_to(own_package))


def module_file(definition: Any) -> str | None:
    """The file of the module that defines a class or a function, or an object's class."""
    module = sys.modules.get(getattr(definition, "__module__", None) or "")
    return getattr(module, "__dict__", {}).get("__file__")


def package_path(package: str) -> Path | None:
    """The folder or the single file of a top-level package, found without importing it."""
    if package == "fewdiv" or package in sys.stdlib_module_names:
        return None
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # a module that was made by hand, such as a script's
        return None
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else []
    return next((Path(place).absolute() for place in places if place), None)


def is_reusable(code: Any) -> bool:
    """Whether the work of a method, a head or an encoder may serve a later command.

    That of fewdiv's own code may. A user's code has to say so, with `reusable = True`.
    """
    declared = getattr(code, "reusable", None)
    # `functools.wraps` gives a function another's module, so its code is asked where it is from.
    file = code.__code__.co_filename if isinstance(code, FunctionType) else module_file(code)
    return is_fewdivs(file) if declared is None else declared is True


def with_imports(files: Iterable[str], own_package: Path | None = None) -> tuple[list[str], set[str]]:
    """A user's `files` with those that they import at any depth, and the libraries that all these import."""
    found, libraries = [file for file in files if Path(file).is_file()], set()
    for file in found:
        for level, (first, *rest) in _imports(Path(file).read_bytes()):
            start = Path(file).parents[level - 1] / first if level else package_path(first)
            if start is None:
                continue
            if not is_users(str(start), own_package):
                libraries.add(first)
                continue
            found += [
                each for each in _module_files(start, rest) if each not in found and not is_fewdivs(each)
            ]
    return found, libraries


def _module_files(path: Path, submodules: list[str]) -> Iterator[str]:
    """The files that run when the module at `path` is imported, and then each of `submodules` inside it."""
    for file in (path / "__init__.py", path.with_suffix(".py")):
        if file.is_file():
            yield str(file)
    if submodules:
        yield from _module_files(path / submodules[0], submodules[1:])


@lru_cache(maxsize=1024)
def _imports(source: bytes) -> list[tuple[int, list[str]]]:
    """Each import in a file, inside functions too: its number of leading dots, and the parts of its name."""
    found = []
    for node in ast.walk(_parsed(source)):
        if isinstance(node, ast.Import):
            found += [(0, alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            found += [(node.level, [*module, alias.name]) for alias in node.names]
    return found


def source_digest(file: str, without: Collection[str] = ()) -> str:
    """Hash a Python file, less its comments, its docstrings and the classes named in `without`."""
    return _source_digest(Path(file).read_bytes(), frozenset(without))


@lru_cache(maxsize=1024)
def _source_digest(source: bytes, without: frozenset[str]) -> str:
    uses_docstrings = b"__doc__" in source or b"getdoc" in source

    # `ast.dump` and `ast.unparse` differ between versions of Python, mostly in what is empty.
    def plain(node: Any) -> Any:
        if isinstance(node, list):
            return [plain(each) for each in node if counts(each)]
        if isinstance(node, ast.Constant):
            return [node.value]
        if isinstance(node, ast.AST):
            fields = ((name, plain(value)) for name, value in sorted(ast.iter_fields(node)))
            return type(node).__name__, [(name, value) for name, value in fields if value not in (None, [])]
        return node

    def counts(node: Any) -> bool:
        match node:
            case ast.Expr(ast.Constant(str())):
                return uses_docstrings
            case ast.ClassDef(name):
                return name not in without
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), _, []):
                return False  # only the script's own calls of fewdiv stand here
        return True

    return digest(plain(_parsed(source)))


def _parsed(source: bytes) -> ast.Module:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a file that is never really imported, or is being edited
        return ast.Module([ast.Assert(ast.Constant(source))], [])
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):  # some versions pad an f-string with empty texts
            node.values = [each for each in node.values if getattr(each, "value", None) != ""]
    return tree


def versions_of(packages: Iterable[str]) -> dict[str, str]:
    """The version of each library behind these names of imports, under the name that pip has for it."""
    paths = filter(None, map(package_path, sorted(packages)))
    found = (each for path in paths for each in _installed_in(path.parent).get(path.name, ()))
    # `pip install --upgrade --target` leaves the earlier version's record beside the new one.
    by_name = grouped(sorted(set(map(_name_and_version, found))), lambda library: library[0])
    return {name: " or ".join(version for _, version in each) for name, each in by_name.items()}


@cache
def _name_and_version(library: metadata.Distribution) -> tuple[str, str]:
    fields = library.metadata
    return fields["Name"], fields["Version"]
