"""Checking result files and submissions, without torch and without running submitted code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fewdiv.data.catalog import grids, is_available
from fewdiv.data.labels import Labels
from fewdiv.data.official_labels import labels_without_images
from fewdiv.data.store import Store, read_info
from fewdiv.diversity.records import load_records
from fewdiv.errors import InputError
from fewdiv.grouping import grouped
from fewdiv.identity.row import EntryKey
from fewdiv.methods.submission import MANIFEST, Submission, read_submission
from fewdiv.results.result import Result, load_result
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import Suite

from ..reading.audit import episodes_problem, result_problem
from ..reading.episode_hashes import Expected, shipped_expectation
from ..reading.sources import RESULTS, result_files, submissions_in
from ..rows.settings import Setting, run_key
from .reviewable import unreviewable, with_parents


@dataclass
class Verdict:
    results: list[Result]
    submissions: list[Submission]
    problems: list[str] = field(default_factory=list)
    unchecked: list[Result] = field(default_factory=list)  # whose episodes nothing here can confirm


def verify(path: Path) -> Verdict:
    """Check a result file, a folder of them, a submission, or a folder of submissions."""
    if path.name == MANIFEST:
        path = path.parent
    results = [load_result(file) for file in result_files(path)]
    submissions = [read_submission(folder) for folder in submissions_in(path)]
    if not results and not submissions:
        raise InputError(f"{path} holds no result files and no {MANIFEST}. `fewdiv submit` gathers them.")
    load_records(path)  # those of suites; a malformed one would stop the leaderboard

    verdict = Verdict(results, submissions)
    for result in results:
        problem = result_problem(result)
        if problem is None and shipped_expectation(result) is None:
            problem = _redraw_episodes(result, verdict)
        if problem:
            verdict.problems.append(f"{result.path}: {problem}.")
    for of_one_row in grouped(results, EntryKey.of).values():
        verdict.problems += _entry_problems(of_one_row)
    verdict.problems += _disagreements(verdict.unchecked)
    for submission in submissions:
        verdict.problems += _manifest_problems(submission)
        verdict.problems += _content_problems(submission, _results_in(submission, results))
    return verdict


def _redraw_episodes(result: Result, verdict: Verdict) -> str | None:
    """What is wrong with its episodes, going by the labels. Without them it is listed as unchecked."""
    try:
        expected = _expectation_from_labels(result)
    except InputError as error:
        return f"no run can have made this file: {str(error).rstrip('.')}"
    if expected is None:
        verdict.unchecked.append(result)
        return None
    return episodes_problem(result, expected)


_grid_labels = cache(labels_without_images)


def has_data(name: str, fingerprint: str) -> bool:
    """Whether this very copy of a data set is here. `room` always is, and was checked against its hash."""
    return name == "room" or (is_available(name) and read_info(name).fingerprint == fingerprint)


def suite_of(result: Result) -> Suite | None:
    """The suite as it was for this result. A user's data may since have been added with other factors."""
    suite = result.find_suite()
    if suite is None or result.declared_suite or result.split != "test":
        return suite
    return suite.model_copy(update={"test_factors": tuple(name for name, _ in result.factors)})


def _labels(result: Result) -> Labels | None:
    if result.declared_suite and result.data in grids() and not result.partial:
        return _grid_labels(result.data)
    if has_data(result.data, result.data_fingerprint):
        return Store(result.data).labels
    return None


def _expectation_from_labels(result: Result) -> Expected | None:
    suite = suite_of(result)
    if suite is None or suite.version != result.suite_version:
        return None
    labels = _labels(result)
    if labels is None:
        return None
    shape = {name: getattr(result, name) for name in ("split", "seed", "shots", "ways", "queries")}
    return Expected.of(suite_episodes(suite, labels, count=result.episodes, **shape))


def _unlike(results: Sequence[Result], name: str, meaning: str) -> Iterator[str]:
    """The first result whose field `name` is not that of the others."""
    first = results[0]
    for other in results:
        if getattr(other, name) != getattr(first, name):
            yield _differs(other, first, name, meaning)
            return


def _conflicting(results: Sequence[Result], name: str, meaning: str) -> Iterator[str]:
    """The first result whose mapping `name` gives a key another value than an earlier one does."""
    holders: dict[str, Result] = {}
    for result in results:
        for key, value in getattr(result, name).items():
            holder = holders.setdefault(key, result)
            if getattr(holder, name)[key] != value:
                yield _differs(result, holder, name, f"{key!r} has two values: {meaning}")
                return


def _differs(result: Result, other: Result, name: str, meaning: str) -> str:
    return f"{result.path}: field '{name}' differs from that of {other.path}: {meaning}"


def _disagreements(results: Sequence[Result]) -> Iterator[str]:
    """Find methods that did not meet the same episodes, which needs no data."""
    for same in grouped(results, _episodes_key).values():
        for name in ("episodes_sha256", "tasks", "factors"):
            yield from _unlike(same, name, "one of the two was not run on the suite's episodes.")


def _episodes_key(result: Result) -> tuple[Setting, int]:
    setting, seed = run_key(result)
    if setting.is_custom:
        return setting, seed
    # The factors of our suites are fixed, so other factors are a fault, and not another suite.
    return setting._replace(factors=()), seed


def _entry_problems(results: Sequence[Result]) -> Iterator[str]:
    """Find what is wrong among results that would make one row."""
    fix = "`fewdiv submit` gathers the results of one version."
    hashed = [result for result in results if not result.by_revision]
    if other := next((each for each in hashed if each.version_sha256 != hashed[0].version_sha256), None):
        name = "revision_sha256" if other.revision_sha256 else "code_sha256"
        yield _differs(other, hashed[0], name, f"mixed code in one revision. {fix}")
    yield from _conflicting(results, "options", f"mixed options. {fix}")
    yield from _conflicting(results, "inputs", f"mixed input files. {fix}")
    for name in ("supervised", "fitted_elsewhere"):
        yield from _unlike(results, name, f"mixed declarations. {fix}")
    # These may depend on the kind of images.
    for same_data in grouped(results, lambda result: result.train_data).values():
        for name in ("transductive", "external_data"):
            yield from _unlike(same_data, name, f"mixed declarations. {fix}")
    for first, *repeats in grouped(results, run_key).values():
        for repeat in repeats:
            # `eval` may make a run again beside the first, but a submission must say which one it means.
            is_ambiguous = repeat.submission_folder and repeat.predictions != first.predictions
            if repeat.created == first.created or is_ambiguous:
                yield f"{repeat.path}: field 'seed': seed {first.seed} is repeated in {first.path}. Keep one."


def _results_in(submission: Submission, results: Sequence[Result]) -> list[Result]:
    folder = submission.folder / RESULTS
    return [result for result in results if result.path and folder in result.path.absolute().parents]


def _manifest_problems(submission: Submission) -> Iterator[str]:
    manifest = submission.folder / MANIFEST
    if submission.name != submission.folder.resolve().name:
        yield f"{manifest}: field 'name' is {submission.name!r}, but its folder has another. Make them agree."
    if submission.ablation_of == submission.name:
        yield f"{manifest}: field 'ablation_of' names the submission itself. Remove it."
    code = submission.entry.partition(":")[0]
    if code.endswith(".py"):
        file = (submission.folder / code).resolve()
        if not file.is_file() or submission.folder.resolve() not in file.parents:
            yield f"{manifest}: field 'entry': there is no {code} in the submission. Put the code there."
    last_entry = with_parents(submission)[-1].entry
    if ":" not in last_entry:
        yield f"{manifest}: field 'entry': there is no method {last_entry!r} to build on. Name another."


def _content_problems(submission: Submission, results: Sequence[Result]) -> Iterator[str]:
    for measurement in load_records(submission.folder):
        if measurement.trainer is None or measurement.trainer.method != submission.name:
            measured_in = submission.folder / measurement.FOLDER
            yield f"{measured_in} holds a measurement of other tasks than its own. Remove it."
    for result in results:
        if result.method != submission.name:
            yield f"{result.path}: field 'method' is {result.method!r}, not {submission.name!r}. Remove it."
        elif result.revision > submission.revision:
            yield (
                f"{result.path}: field 'revision' is {result.revision}, but {MANIFEST} declares revision "
                f"{submission.revision}. Make them agree."
            )
        elif result.overrides:
            yield (
                f"{result.path}: field 'overrides' is not empty: mixed options. A submission holds its "
                "presets' results; put the values in a preset and run it again."
            )
    # The files of an earlier revision have gone with its code.
    yield from unreviewable(submission, [each for each in results if each.revision == submission.revision])
