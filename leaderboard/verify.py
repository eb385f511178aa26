"""Checking result files and submissions, without torch and without running submitted code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from fewdiv.data.catalog import is_available
from fewdiv.data.labels import Labels
from fewdiv.data.official_labels import labels_without_images
from fewdiv.data.store import Store, read_info
from fewdiv.diversity.records import FOLDER, load_measurements
from fewdiv.errors import InputError
from fewdiv.methods.submission import MANIFEST, Submission, read_submission
from fewdiv.results.result import Result, load_result
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import custom_suite_names, declared_suites, get_suite

from .audit import episodes_problem, result_problem
from .entries import entry_key, grouped
from .episode_hashes import GRIDS, Expected, shipped_expectation
from .settings import Setting
from .sources import RESULTS, result_files, submissions_in


@dataclass
class Verdict:
    results: list[Result]
    submissions: list[Submission]
    problems: list[str] = field(default_factory=list)
    unchecked: list[Result] = field(default_factory=list)  # whose episodes nothing here can confirm


def verify(path: Path) -> Verdict:
    """`path` is a result file, a folder of them, a submission, or a folder of submissions."""
    path = path.parent if path.name == MANIFEST else path
    results = [load_result(file) for file in result_files(path)]
    verdict = Verdict(results, [read_submission(folder) for folder in submissions_in(path)])
    if not results and not verdict.submissions:
        raise InputError(f"{path} holds no result files and no {MANIFEST}. `fewdiv submit` gathers them.")
    load_measurements(path / FOLDER)  # those of suites; a malformed one would stop the leaderboard
    for result in results:
        problem = result_problem(result)
        if not problem and not shipped_expectation(result):
            try:
                expected = _expectation_from_labels(result)
            except InputError as error:
                problem = f"no run can have made this file: {str(error).rstrip('.')}"
            else:
                problem = episodes_problem(result, expected) if expected else None
                verdict.unchecked += [result] * (expected is None)
        if problem:
            verdict.problems.append(f"{result.path}: {problem}.")
    for entry in grouped(results, entry_key).values():
        verdict.problems += _entry_problems(entry)
    verdict.problems += _disagreements(verdict.unchecked)
    for submission in verdict.submissions:
        verdict.problems += _submission_problems(submission, results)
    return verdict


_grid_labels = lru_cache(maxsize=len(GRIDS))(labels_without_images)


def has_data(name: str, fingerprint: str) -> bool:
    """Whether this very copy of a data set is here. `room` always is, and was checked against its hash."""
    return name == "room" or (is_available(name) and read_info(name).fingerprint == fingerprint)


def _labels(result: Result) -> Labels | None:
    if result.data in GRIDS and not result.partial:
        return _grid_labels(result.data)
    return Store(result.data).labels if has_data(result.data, result.data_fingerprint) else None


def _expectation_from_labels(result: Result) -> Expected | None:
    if result.suite not in (*declared_suites(), *custom_suite_names()):
        return None
    suite = get_suite(result.suite)
    if suite.version != result.suite_version or (labels := _labels(result)) is None:
        return None
    shape = {name: getattr(result, name) for name in ("split", "seed", "shots", "ways", "queries")}
    return Expected.of(suite_episodes(suite, labels, count=result.episodes, **shape))


def _unlike(results: Sequence[Result], name: str, meaning: str) -> Iterator[str]:
    first = results[0]
    if other := next((each for each in results if getattr(each, name) != getattr(first, name)), None):
        yield f"{other.path}: field '{name}' differs from that of {first.path}: {meaning}"


def _disagreements(results: Sequence[Result]) -> Iterator[str]:
    """Even without the data, all methods must have met the same episodes."""
    for same in grouped(results, lambda result: (Setting.of(result), result.seed)).values():
        for name in ("episodes_sha256", "tasks", "factors"):
            yield from _unlike(same, name, "one of the two was not run on the suite's episodes.")


def _entry_problems(results: Sequence[Result]) -> Iterator[str]:
    """Of results that would make one row."""
    fix = "`fewdiv submit` gathers the results of one version."
    for name, what in (("options", "options"), ("code_sha256", "code"), ("supervised", "declarations")):
        yield from _unlike(results, name, f"mixed {what}. {fix}")
    # These may depend on the kind of images.
    for same_data in grouped(results, lambda result: result.train_data).values():
        for name in ("transductive", "external_data"):
            yield from _unlike(same_data, name, f"mixed declarations. {fix}")
    for (_, seed), same in grouped(results, lambda result: (Setting.of(result), result.seed)).items():
        for repeat in same[1:]:
            yield f"{repeat.path}: field 'seed': seed {seed} is repeated; {same[0].path} has it. Keep one."


def results_of(submission: Submission, results: Sequence[Result]) -> list[Result]:
    folder = submission.folder / RESULTS
    return [result for result in results if result.path and folder in result.path.absolute().parents]


def _submission_problems(submission: Submission, results: Sequence[Result]) -> Iterator[str]:
    manifest, code = submission.folder / MANIFEST, submission.entry.partition(":")[0]
    if submission.name != submission.folder.resolve().name:
        yield f"{manifest}: field 'name' is {submission.name!r}, but its folder has another. Make them agree."
    if submission.ablation_of == submission.name:
        yield f"{manifest}: field 'ablation_of' names the submission itself. Remove it."
    if code.endswith(".py"):
        file = (submission.folder / code).resolve()
        if not file.is_file() or submission.folder.resolve() not in file.parents:
            yield f"{manifest}: field 'entry': there is no {code} in the submission. Put the code there."
    for measured in load_measurements(submission.folder / FOLDER):
        if not measured.trainer or measured.trainer.method != submission.name:
            yield f"{submission.folder / FOLDER} holds a measurement of other tasks than its own. Remove it."
    for result in results_of(submission, results):
        if result.method != submission.name:
            yield f"{result.path}: field 'method' is {result.method!r}, not {submission.name!r}. Remove it."
        elif result.overrides:
            yield (
                f"{result.path}: field 'overrides' is not empty: mixed options. A submission holds its "
                "presets' results; put the values in a preset and run it again."
            )
