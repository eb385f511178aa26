"""`fewdiv new`, `check`, `submit` and `verify`: from an idea to a pull request."""

import os
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from fewdiv.errors import RunError


def submit(
    method: Annotated[str, typer.Argument(help="The submission's name or folder.")],
    results: Annotated[
        list[Path] | None, typer.Option(help="Look here in place of your own results. Can be repeated.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the whole submission here, such as CHECKOUT/submissions/NAME.")
    ] = None,
) -> None:
    """Gather a method's results into its submission folder, and say what a ranked entry still needs."""
    from fewdiv.leaderboard.submit import missing_for_rank, submit

    gathered = submit(method, results or (), out)
    folder = os.path.relpath(gathered.folder)
    print(f"{folder} holds {sum(len(entry.results) for entry in gathered.entries)} result(s).")
    for line in gathered.notes:
        print(line)
    missing = [line for entry in gathered.entries for line in missing_for_rank(entry)]
    print("Missing:" if missing else "Nothing is missing: it is ranked on every suite that it was run on.")
    for line in missing:
        print(f"  {line}")
    print(f"Next: {shlex.join(['fewdiv', 'verify', folder])}")


def verify(
    path: Annotated[Path, typer.Argument(help="A submission, a folder of them, or result files.")],
) -> None:
    """Validate result files and rescore their predictions. Runs no submitted code without --rerun."""
    from fewdiv.leaderboard.verify import verify

    verdict = verify(path)
    for problem in verdict.problems:
        print(problem)
    if verdict.problems:
        raise RunError(f"{path} is rejected: {len(verdict.problems)} problem(s), listed above.")
    count = len(verdict.results)
    print(f"Verified {len(verdict.submissions)} submission(s) and {count} result(s).")
    print(f"Scores match the predictions in all; episodes are confirmed in {count - len(verdict.unchecked)}.")
    for suite, count in Counter(result.suite for result in verdict.unchecked).items():
        print(f"Unchecked: the episodes of {count} result(s) on {suite}, whose data is not here.")
    print("Test labels are public, so only --rerun shows that a method made these predictions.")
