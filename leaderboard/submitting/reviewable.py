"""Whether a reviewer could rerun a submission's results: every file that they read must be obtainable."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fewdiv.files import file_sha256, files_under
from fewdiv.methods.submission import MANIFEST, Submission, read_submission, submission_folders
from fewdiv.results.result import Result

from ..reading.sources import RESULTS


def unreviewable(submission: Submission, results: Sequence[Result]) -> Iterator[str]:
    """A line for each result that a reviewer could not rerun, with the field, the cause and the fix."""
    submissions = with_parents(submission)
    published = {checkpoint.sha256 for each in submissions for checkpoint in each.checkpoints}
    obtainable = set(published)
    if any(_files_read(result) for result in results):
        obtainable |= {file_sha256(path) for each in submissions for path in _own_files(each.folder)}
    for result in results:
        if problem := _problem(result, published, obtainable):
            yield f"{result.path}: {problem}"


def _problem(result: Result, published: set[str], obtainable: set[str]) -> str | None:
    if result.handed_in:
        return (
            "field 'handed_in': it is of an object or predictions that were handed in, which nobody else can "
            "rerun. Write a class in the submission that loads the model, and run `fewdiv eval` on that."
        )
    for name, sha256 in _files_read(result).items():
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


def _files_read(result: Result) -> dict[str, str]:
    """A result's inputs, less models on the Hub, listings of folders, and files that were absent."""
    return {
        name: value
        for name, value in result.inputs.items()
        if not name.startswith("hf:") and not name.endswith("/") and value != "absent"
    }


def _own_files(folder: Path) -> Iterator[Path]:
    """The files that travel with the folder: no hidden one, and no link to a file outside it."""
    for path in files_under(folder):
        if path.resolve().is_relative_to(folder.resolve()) and not path.is_relative_to(folder / RESULTS):
            yield path


def with_parents(submission: Submission) -> list[Submission]:
    """The submission, the method that its `entry` names, and so on, for as long as each is found."""
    chain = [submission]
    while ":" not in chain[-1].entry:
        name = chain[-1].entry
        beside = chain[-1].folder.parent / name
        folder = beside if (beside / MANIFEST).is_file() else submission_folders().get(name)
        if folder is None or folder.absolute() in [each.folder for each in chain]:
            break
        chain.append(read_submission(folder))
    return chain
