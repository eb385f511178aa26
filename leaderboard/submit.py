"""Gathering a method's results into its submission folder."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from fewdiv.diversity.records import FOLDER, load_measurements, own_folder
from fewdiv.errors import InputError, unknown
from fewdiv.files import safe_name, write_atomically
from fewdiv.home import results_folder
from fewdiv.methods.submission import (
    MANIFEST,
    Submission,
    read_submission,
    shipped_folder,
    submission_folders,
)
from fewdiv.results.result import Result
from fewdiv.tasks.suites import declared_suites

from .entries import Entry, grouped, newest_version
from .settings import RANKED_SEEDS, STANDARD_SHOTS, Setting
from .sources import REPLACED, RESULTS, json_files, load_given, load_sound


@dataclass(frozen=True)
class Gathered:
    folder: Path
    entries: list[Entry]  # one a budget
    notes: list[str]


def find_submission(method: str) -> Submission:
    folders = submission_folders()
    folder = folders.get(method, Path(method).expanduser())
    if (folder / MANIFEST).is_file():
        return read_submission(folder)
    if method.endswith(".py") or ".py:" in method:
        raise InputError(
            f"{method} is not a submission. Run `fewdiv new NAME`, put your class in the folder that it "
            "makes, and evaluate it under that name."
        )
    raise unknown("submission", method, folders)


def submit(
    submission: Submission, code: str, paths: Sequence[Path] = (), out: Path | None = None
) -> Gathered:
    """Copy the results that can be ranked, of one version at each budget.

    That is the one with the hash `code`, the method's as it is now, or failing that the newest.
    """
    folder = out or _default_folder(submission)
    _require_free(folder, submission)
    present = load_sound(json_files(folder / RESULTS))
    own = load_given(paths) if paths else load_sound(json_files(results_folder()))
    gathered_before = load_sound(json_files(submission.folder / RESULTS))
    found = {result.path.resolve(): result for result in [*gathered_before, *present, *own] if result.path}
    mine = [result for result in found.values() if result.method == submission.name]
    by_flaw = grouped(mine, lambda each: "--set" if each.overrides else Setting.of(each).why_unranked)
    sound = by_flaw.pop("", [])
    notes = [f"Left out {len(each)} result(s) with {flaw}: never ranked." for flaw, each in by_flaw.items()]
    if not sound:
        command = f"fewdiv eval --method {submission.name} --suite builtin --seeds 0-1"
        raise InputError(
            " ".join([f"{submission.name} has no results to submit.", *notes, f"Run `{command}`."])
        )
    entries = []
    for budget, results in sorted(grouped(sound, lambda result: result.budget).items()):
        current = [result for result in results if result.code_sha256 == code]
        chosen = newest_version(current or results)
        entries.append(Entry.of(chosen, submission))
        if len(chosen) < len(results):
            notes.append(
                f"Left out {len(results) - len(chosen)} {budget} result(s) of other code or options."
            )
        if not current:
            notes.append(
                f"Warning: the {budget} results are of other code than the method has now, or of another "
                "version of Python or fewdiv. If you have changed the method, evaluate it again."
            )
    if not submission.authors:
        notes.append(f"{MANIFEST} names no authors.")
    if folder.resolve() != submission.folder.resolve():
        ignored = shutil.ignore_patterns(RESULTS, "__pycache__", ".*")
        shutil.copytree(submission.folder, folder, ignore=ignored, dirs_exist_ok=True)
    kept = [each for entry in entries for each in entry.results]
    notes += _replace_results(folder / RESULTS, present, kept)
    for measured in load_measurements(own_folder()):
        if any(map(measured.describes, kept)):
            measured.save(folder / FOLDER)
    return Gathered(folder, entries, notes)


def _default_folder(submission: Submission) -> Path:
    """The submission's own, unless that is part of the installed package."""
    here = Path.cwd().resolve()
    installed = submission.folder.parent == shipped_folder()
    package = shipped_folder().resolve().parent
    in_checkout = (package / "pyproject.toml").is_file() and package in (here, *here.parents)
    return here / "submissions" / submission.name if installed and not in_checkout else submission.folder


def _require_free(folder: Path, submission: Submission) -> None:
    if folder.resolve().name != submission.name:
        raise InputError(f"A submission's folder has its name. Use `--out {folder / submission.name}`.")
    if submission.folder.resolve() in folder.resolve().parents:
        raise InputError(f"{folder} is inside the submission itself. Choose another folder with --out.")
    if folder.exists() and not (folder / MANIFEST).is_file() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files and no {MANIFEST}. Choose another folder with --out.")


def _file_name(result: Result) -> Path:
    # The fingerprints keep apart runs on different copies of the data, which may all be submitted.
    copy = hashlib.sha256(f"{result.data_fingerprint}{result.train_fingerprint}".encode()).hexdigest()[:8]
    suite = safe_name(result.suite)
    return Path(
        result.budget, f"{suite}-v{result.suite_version}-{copy}-{result.shots}shot-seed{result.seed}.json"
    )


def _replace_results(folder: Path, present: Sequence[Result], chosen: Sequence[Result]) -> list[str]:
    """Make `folder` hold `chosen` alone. Whatever that displaces is kept among the user's results."""
    contents = {folder / _file_name(result): result.file_text() for result in chosen}
    kept, archive, displaced = set(contents.values()), results_folder() / REPLACED, 0
    for result in present:
        content = result.file_text()
        if content not in kept:
            write_atomically(archive / f"{hashlib.sha256(content.encode()).hexdigest()[:16]}.json", content)
            displaced += 1
    for path, content in contents.items():
        write_atomically(path, content)
    for result in present:
        if result.path and result.path not in contents:
            result.path.unlink()
    return [f"Moved {displaced} result(s) that these replace to {archive}."] if displaced else []


def missing_for_rank(entry: Entry) -> Iterator[str]:
    """What a ranked entry still needs, each with its command where one can make it."""
    for setting in sorted(entry.runs, key=lambda setting: setting.order):
        if seeds := entry.missing_seeds([setting]):
            yield f"{setting.suite}, {setting.conditions}, is provisional: {entry.command(setting, seeds)}"
    budget = entry.first.budget
    ours = [setting for setting in entry.runs if setting.group != "custom" and not setting.partial]
    for group, settings in grouped(ours, lambda setting: setting.group).items():
        suites = [name for name, suite in declared_suites().items() if suite.group == group]
        absent = set(product(suites, STANDARD_SHOTS)) - {(each.suite, each.shots) for each in settings}
        if absent:
            names, shots = (",".join(map(str, sorted(set(part)))) for part in zip(*absent, strict=True))
            yield (
                f"The {group} tables need every suite at 5 and 10 shots: fewdiv eval --method {entry.label} "
                f"--suite {names} --budget {budget} --shots {shots} --seeds 0-{RANKED_SEEDS[budget][-1]}"
            )
