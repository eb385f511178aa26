"""`fewdiv.load_results` and `fewdiv.compare`: the leaderboard from Python."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fewdiv.errors import InputError
from fewdiv.progress import note
from fewdiv.results.result import Result
from fewdiv.runs.collection import Results
from fewdiv.runs.settings import parse_names, parse_numbers

from .compare import Difference, Side, compare_sides
from .reading.sources import gather, load_given
from .rows.entries import Selection

if TYPE_CHECKING:
    import pandas

Paths = str | os.PathLike | Iterable[str | os.PathLike]


def load_results(paths: Paths | None = None) -> Results:
    """Read result files, and check each against its own predictions.

    Every file is returned, also those of earlier code that the leaderboard leaves out.
    `to_pandas()` marks them in the column `left_out`.

    Args:
        paths: A result file, a folder of them or a submission, or a list of those. By default your own
            results: those under `FEWDIV_HOME` and in the submissions of the working folder.

    Example:
        >>> table = fewdiv.load_results("runs").to_pandas()
        >>> table.groupby(["method", "suite"]).accuracy.mean()
    """
    return Results(gather(shipped=False).own if paths is None else load_given(_as_paths(paths)))


class Differences(list[Difference]):
    """What `fewdiv.compare` returns: a `Difference` for each suite, and for each whole group's mean."""

    def to_pandas(self) -> "pandas.DataFrame":
        """The fields of `fewdiv compare --json`, and the verdict."""
        import pandas

        return pandas.DataFrame([each.summary() | {"verdict": each.verdict} for each in self])

    def __repr__(self) -> str:
        return self._view().to_string(index=False)

    def _repr_html_(self) -> str:
        return self._view().to_html(index=False)

    def _view(self) -> "pandas.DataFrame":
        columns = ["suite", "budget", "shots", "a", "b", "seeds", "difference", "ci95", "covers", "verdict"]
        return self.to_pandas().filter(columns)


def compare(
    a: str | os.PathLike | Result | Iterable[Result],
    b: str | os.PathLike | Result | Iterable[Result],
    *,
    suite: str | Iterable[str] = (),
    budget: str | Iterable[str] = (),
    shots: int | str | Iterable[int] | None = None,
    results: Paths = (),
) -> Differences:
    """Test two methods against each other on the same episodes, as `fewdiv compare` does.

    Each difference is A's accuracy minus B's, in points, over the seeds that both have.

    Args:
        a: A method as the leaderboard names it, a path to its results, or results of `fewdiv.evaluate`.
        b: The method to compare it with, given in any of the same ways.
        suite: Only these suites or groups.
        budget: Only these budgets.
        shots: Only these numbers of shots.
        results: Where to look for the named methods, in place of your own results.

    Example:
        >>> mine = fewdiv.evaluate("idea.py:Idea", "room-object", seeds="0-1")
        >>> (found,) = fewdiv.compare(mine, "pixel-ridge")
        >>> print(found.difference, found.ci95, found.verdict)
    """
    shot_counts = () if shots is None else parse_numbers(shots, "shots")
    selection = Selection(parse_names(suite), parse_names(budget), shot_counts)
    differences, notes = compare_sides(_as_side(a), _as_side(b), gather(_as_paths(results)), selection)
    for line in notes:
        note(line)
    return Differences(differences)


def _as_paths(paths: Paths) -> list[Path]:
    return [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _as_side(side: object) -> Side:
    if isinstance(side, str):
        return side
    if isinstance(side, os.PathLike):
        # Absolute, so that a folder is never taken for the method of its name.
        return str(Path(side).expanduser().absolute())
    results = list(side) if isinstance(side, Iterable) and not isinstance(side, Result) else [side]
    if not all(isinstance(each, Result) for each in results):
        raise InputError(
            f"Cannot compare a {type(side).__name__}. Give a method's name, a path to its results, or what "
            "`fewdiv.evaluate` returned."
        )
    return cast(list[Result], results)
