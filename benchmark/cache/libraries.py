"""Telling installed libraries from a user's own files."""

import site
import sysconfig

_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
    "<frozen ",  # how the interpreter names the modules that are built into it
)


def is_library_file(path: str) -> bool:
    return path.startswith(_LIBRARY_FOLDERS) or "site-packages" in path
