"""Checking result files and submissions, without torch and without running submitted code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fewdiv.diversity.records import load_records
from fewdiv.errors import InputError
from fewdiv.files import file_sha256, files_under
from fewdiv.grouping import grouped
from fewdiv.identity.row import EntryKey, run_key
from fewdiv.methods.address import Address
from fewdiv.methods.submission import MANIFEST, Submission, read_submission, with_parents
from fewdiv.results.result import Result, load_result

from ..reading.audit import Expected, draw_again, episodes_problem, result_problem, shipped_expectation
from ..reading.sources import RESULTS, result_files, submissions_in
from ..rows.settings import Setting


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
            try:
                if (episodes := draw_again(result)) is None:
                    verdict.unchecked.append(result)
                else:
                    problem = episodes_problem(result, Expected.of(episodes))
            except InputError as error:
                problem = f"no run can have made this file: {str(error).rstrip('.')}"
        if problem:
            verdict.problems.append(f"{result.path}: {problem}.")
    for of_one_row in grouped(results, EntryKey.of).values():
        verdict.problems += _entry_problems(of_one_row)
    # Even without the data, all methods must have met the same episodes.
    for same in grouped(verdict.unchecked, _episodes_key).values():
        for name in ("episodes_sha256", "tasks", "factors"):
            verdict.problems += _unlike(same, name, "one of the two was not run on the suite's episodes.")
    for submission in submissions:
        verdict.problems += _manifest_problems(submission)
        folder = submission.folder / RESULTS
        held = [result for result in results if result.path and folder in result.path.absolute().parents]
        verdict.problems += _content_problems(submission, held)
    return verdict


def _unlike(results: Sequence[Result], name: str, meaning: str) -> Iterator[str]:
    """Name the first result whose field `name` contradicts an earlier one's. A mapping may gain keys."""
    firsts: dict[str, tuple[Result, object]] = {}
    for result in results:
        content = getattr(result, name)
        for key, value in content.items() if isinstance(content, dict) else [("", content)]:
            first, expected = firsts.setdefault(key, (result, value))
            if value != expected:
                which = f"{key!r} has two values: " if key else ""
                yield f"{result.path}: field '{name}' differs from that of {first.path}: {which}{meaning}"
                return


def _episodes_key(result: Result) -> tuple[Setting, int]:
    setting = Setting.of(result)
    # The factors of our suites are fixed, so other factors are a fault, and not another suite.
    return setting if setting.is_custom else setting._replace(factors=()), result.seed


def _entry_problems(results: Sequence[Result]) -> Iterator[str]:
    """Find what is wrong among results that would make one row."""
    fix = "`fewdiv submit` gathers the results of one version."
    hashed = [result for result in results if not result.by_revision]
    if len({result.version_sha256 for result in hashed}) > 1:
        name = "code_sha256" if len({each.revision_sha256 for each in hashed}) == 1 else "revision_sha256"
        yield from _unlike(hashed, name, f"mixed code in one revision. {fix}")
    yield from _unlike(results, "options", f"mixed options. {fix}")
    yield from _unlike(results, "inputs", f"mixed input files. {fix}")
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


def _manifest_problems(submission: Submission) -> Iterator[str]:
    manifest = submission.folder / MANIFEST
    if submission.name != submission.folder.resolve().name:
        yield f"{manifest}: field 'name' is {submission.name!r}, but its folder has another. Make them agree."
    if submission.ablation_of == submission.name:
        yield f"{manifest}: field 'ablation_of' names the submission itself. Remove it."
    kind, code, _ = Address.parse(submission.entry)
    if kind == "file":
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


def unreviewable(submission: Submission, results: Sequence[Result]) -> Iterator[str]:
    """A line for each result that a reviewer could not rerun, with the field, the cause and the fix."""
    submissions = with_parents(submission)
    published = {checkpoint.sha256 for each in submissions for checkpoint in each.checkpoints}
    obtainable = set(published)
    if any(result.inputs for result in results):
        for folder in (each.folder for each in submissions):
            files = [path for path in files_under(folder) if not path.is_relative_to(folder / RESULTS)]
            # A link to a file outside the folder does not travel with it.
            obtainable |= {
                file_sha256(path) for path in files if path.resolve().is_relative_to(folder.resolve())
            }
    for result in results:
        if problem := _problem(result, published, obtainable):
            yield f"{result.path}: {problem}"


def _problem(result: Result, published: set[str], obtainable: set[str]) -> str | None:
    if result.handed_in:
        return (
            "field 'handed_in': it is of an object or predictions that were handed in, which nobody else can "
            "rerun. Write a class in the submission that loads the model, and run `fewdiv eval` on that."
        )
    for name, sha256 in result.inputs.items():
        if name.startswith("hf:") or name.endswith("/") or sha256 == "absent":
            continue  # a model on the Hub, a folder's listing, or a file that was not there
        if name == "many files":
            return "field 'inputs': the method read too many files to list. Pack them into one."
        if sha256 not in obtainable:
            return (
                f"field 'inputs': the method read {name!r} (SHA-256 {sha256}), which a reviewer could not "
                f"get. Put it in the submission's folder, or publish it and list it in {MANIFEST} under "
                "[[checkpoints]]. If it has changed since, evaluate the method again."
            )
        if sha256 in published and not result.fitted_elsewhere:
            return (
                f"field 'fitted_elsewhere' is false, but the method read the checkpoint {name!r}. "
                f"Evaluate it again, now that {MANIFEST} lists that."
            )
    return None
