"""Importing a method's file, with the files beside it, as they are now."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType

from ..cache.code_hash import PACKAGE_PREFIX
from ..errors import InputError

# For the folder loaded last: the modules that were there before it, and whether we put it on the path.
_last: dict[Path, tuple[set[str], bool]] = {}


def import_file(path: Path) -> ModuleType:
    """Run the file. It may import its neighbours, by name or relatively."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    _forget_last_folder()
    folder = path.parent
    _last[folder] = set(sys.modules), str(folder) not in sys.path
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    package = ModuleType(PACKAGE_PREFIX + hashlib.sha256(bytes(folder)).hexdigest()[:12])
    module = ModuleType(f"{package.__name__}.{path.stem}")
    package.__path__, module.__file__, module.__package__ = [str(folder)], str(path), package.__name__
    sys.modules.update({package.__name__: package, module.__name__: module})
    # Compiled here because cached bytecode misses an edit made within a second of the last.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _forget_last_folder() -> None:
    """Two methods may each have a `utils.py`, and neither may get the other's."""
    while _last:
        folder, (before, on_path) = _last.popitem()
        for name in set(sys.modules) - before:
            top = name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            beside = file == folder / f"{top}.py" or (folder / top in file.parents and top not in before)
            if top.startswith(PACKAGE_PREFIX) or (beside and file.suffix == ".py"):
                del sys.modules[name]
        if on_path and str(folder) in sys.path:
            sys.path.remove(str(folder))
