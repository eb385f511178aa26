"""Finding result files and submissions on disk. Nothing here runs a submission's code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fewdiv.diversity.records import FOLDER, Measurement, load_measurements, own_folder
from fewdiv.errors import InputError
from fewdiv.home import results_folder
from fewdiv.methods.submission import (
    MANIFEST,
    Submission,
    read_submission,
    shipped_folder,
    submission_folders,
)
from fewdiv.results.result import Result, load_result

from .audit import result_problem

RESULTS = "results"
REPLACED = "replaced"  # in the user's results: what `fewdiv submit` displaced
_SAME_MOMENT = timedelta(seconds=2)


@dataclass(frozen=True)
class Sources:
    shipped: list[Result]
    own: list[Result]
    submissions: dict[str, Submission]
    measurements: list[Measurement] = field(default_factory=list)


def submissions_in(path: Path) -> list[Path]:
    """`path` if it is a submission, or else the submissions in it or in its `submissions/`."""
    if (path / MANIFEST).is_file():
        return [path]
    manifests = [*path.glob(f"*/{MANIFEST}"), *path.glob(f"submissions/*/{MANIFEST}")]
    return sorted(manifest.parent for manifest in manifests)


def json_files(folder: Path) -> list[Path]:
    """At any depth, less hidden ones such as macOS's `._*` and Jupyter's checkpoints."""
    return sorted(
        path
        for path in folder.rglob("*.json")
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def result_files(path: Path) -> list[Path]:
    """Those of a file, a submission, a folder of submissions, or any other folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a result file, a folder of them, or a submission.")
    if not path.is_dir():
        return [path]
    folders = [folder / RESULTS for folder in submissions_in(path)]
    if not folders:
        return json_files(path)
    return [file for folder in dict.fromkeys([*folders, path / RESULTS]) for file in json_files(folder)]


def load_sound(files: Iterable[Path]) -> list[Result]:
    """Load each file once, and refuse one that contradicts itself or the shipped episode hashes."""
    results = [load_result(file) for file in {file.resolve(): file for file in files}.values()]
    for result in results:
        if problem := result_problem(result):
            raise InputError(
                f"{result.path}: {problem}. Restore the file, or delete it and run `fewdiv eval` again."
            )
    return results


def last_used(results: Sequence[Result]) -> Result:
    """The one that `fewdiv eval` last wrote or reused. Reusing a file sets its modification time."""
    times = [(_modified(result), result) for result in results]
    latest, last = max(times, key=lambda pair: pair[0])
    # Copying a folder sets the times of all its files at once, which says nothing of their use.
    copied = [result for time, result in times if latest - time < _SAME_MOMENT < time - result.created]
    return max([last, *copied], key=lambda result: result.created)


def _modified(result: Result) -> datetime:
    """The files that `fewdiv submit` wrote are never reused, so they go by when they were made."""
    if result.path is None or result.path.parent.name == REPLACED:
        return result.created
    folders = result.path.absolute().parents
    if any(folder.name == RESULTS and (folder.parent / MANIFEST).is_file() for folder in folders):
        return result.created
    return datetime.fromtimestamp(result.path.stat().st_mtime, UTC)


def load_given(paths: Sequence[Path]) -> list[Result]:
    """The results at paths that the user named, each of which must have some."""
    files = []
    for path in paths:
        if not (found := result_files(path)):
            raise InputError(f"{path} holds no result files. `fewdiv eval` writes them.")
        files += found
    return load_sound(files)


def gather(paths: Sequence[Path] = (), shipped: bool = True) -> Sources:
    """The shipped results, and those at `paths` or else the user's own."""
    folders = [*submission_folders().values(), *(each for path in paths for each in submissions_in(path))]
    submissions = {submission.name: submission for submission in map(read_submission, folders)}
    ours = submissions_in(shipped_folder())
    if paths:
        own = load_given(paths)
    else:
        local = [folder / RESULTS for folder in folders if folder not in ours]
        own = load_sound(file for folder in [results_folder(), *local] for file in json_files(folder))
    files = [file for folder in ours for file in json_files(folder / RESULTS)] if shipped else []
    # The shipped folder itself holds the measurements of suites.
    homes = [shipped_folder(), *ours] * shipped + [folder for folder in folders if folder not in ours]
    measured = [*(folder / FOLDER for folder in homes), *([] if paths else [own_folder()])]
    # A seed's first tasks are the same however many are drawn, so only its longest measurement counts.
    stored = [each for folder in measured for each in load_measurements(folder)]
    found = {each.subject: each for each in sorted(stored, key=lambda each: each.tasks)}
    return Sources(load_sound(files), own, submissions, list(found.values()))
