"""Where data, fits and results are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def home() -> Path:
    """`FEWDIV_HOME`, or else the user's cache folder."""
    chosen = os.environ.get("FEWDIV_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("fewdiv")


def data_folder() -> Path:
    return home() / "data"


def fits_folder() -> Path:
    return home() / "fits"


def results_folder() -> Path:
    return home() / "results"
