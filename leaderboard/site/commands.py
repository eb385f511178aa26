"""The shell commands that reproduce an entry's results, to be run as they stand in a checkout."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from fewdiv import __version__
from fewdiv.data.catalog import catalog
from fewdiv.data.rendered import RENDERED
from fewdiv.grouping import grouped
from fewdiv.results.result import Result

from ..reading.episode_hashes import is_shipped_part
from ..rows.entries import Entry, eval_flags
from ..rows.settings import Setting, suites_of_group

# A home of its own, so that the part does not replace a whole copy.
_PART_HOME = 'FEWDIV_HOME="$PWD/celeba-part"'
_IMPORT_PART = (
    'fewdiv data import celeba "${CELEBA:?set it to your copy of CelebA}"'
    " --partial --only submissions/celeba-part.txt"
)
_PREFIX_EXTRAS = {"hf:": "hf", "timm:": "timm", "chat:": "openai"}
# By words in a result's `external_data`, the extra that loads those weights.
_EXTRAS = {"sd-vae": "lsd", "dinov2": "hf"}


class Recipe(NamedTuple):
    advice: str
    commands: list[str]


def recipe(entry: Entry, settings: Sequence[Setting]) -> Recipe:
    """Say how to reproduce some settings of one group of suites, all on one copy of the data."""
    if reason := _why_no_command(entry, settings[0]):
        return Recipe(reason, [])
    results = [result for setting in settings for result in entry.runs[setting].values()]
    installs = [f'pip install ".[{extra}]"' for extra in _extras(entry, results)]
    evaluations = _evaluations(entry, settings)
    if settings[0].is_custom:
        return Recipe("On a machine that has this data:", [*installs, *evaluations])
    if settings[0].partial:
        in_part = [f"{_PART_HOME} {command}" for command in (_IMPORT_PART, *evaluations)]
        advice = "In a checkout of fewdiv, with the variable CELEBA set to the folder of CelebA's files:"
        return Recipe(advice, [*installs, *in_part])
    if any(setting.data not in RENDERED for setting in settings):
        evaluations = [f"{command} --download" for command in evaluations]
    return Recipe("In a checkout of fewdiv:", [*installs, *evaluations])


def release_warning(entry: Entry, settings: Sequence[Setting]) -> str:
    """Name the other releases of fewdiv that made these results, if there are any."""
    results = [result for setting in settings for result in entry.runs[setting].values()]
    others = {result.versions.get("fewdiv", __version__) for result in results} - {__version__}
    return f"These runs used fewdiv {', '.join(sorted(others))}." if others else ""


def _why_no_command(entry: Entry, setting: Setting) -> str:
    if entry.first.handed_in:
        return "It was handed in as an object or as predictions, so no command reproduces it."
    if entry.is_other_revision:
        return f"These results need the code of revision {entry.first.revision}, so no command is given."
    if entry.submission is None and not entry.first.method.startswith(tuple(_PREFIX_EXTRAS)):
        return "This method has no submission, so no command names it."
    if entry.submission is None and " from the folder " in " ".join(entry.first.external_data):
        return "Its model is in a folder of its author's, so no command names it."
    is_known_part = setting.data == "celeba" and is_shipped_part(setting.data_fingerprint)
    if setting.partial and not setting.is_custom and not is_known_part:
        title = catalog()[setting.data].title
        return f"It was run on a part of {title} that comes with no list of its images."
    return ""


def _extras(entry: Entry, results: Sequence[Result]) -> list[str]:
    address = entry.submission.entry if entry.submission else entry.first.method
    extras = {extra for prefix, extra in _PREFIX_EXTRAS.items() if address.startswith(prefix)}
    external_data = " ".join(name for result in results for name in result.external_data)
    extras |= {extra for words, extra in _EXTRAS.items() if words in external_data}
    return sorted(extras)


def _evaluations(entry: Entry, settings: Sequence[Setting]) -> list[str]:
    """One command for all the suites that have the same shots and seeds."""

    def run_alike(setting: Setting) -> tuple:
        return setting.shots, tuple(entry.counted_seeds([setting])), tuple(setting.shape_changes.items())

    commands = []
    for (_, seeds, _), alike in grouped(settings, run_alike).items():
        suites = [setting.suite for setting in alike]
        if not alike[0].stands_alone and suites == suites_of_group(alike[0].group):
            suites = [alike[0].group]
        flags = eval_flags(entry.runs[alike[0]][seeds[0]], seeds, suites=",".join(suites))
        commands.append(shlex.join(["fewdiv", "eval", "--method", entry.first.method, *flags]))
    return commands
