"""`fewdiv verify --rerun`: fit and predict again, from nothing, and compare.

This is the one place where the leaderboard runs submitted code, and so where torch comes to be loaded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import fewdiv
from fewdiv.files import draft_folder
from fewdiv.grouping import grouped
from fewdiv.identity.row import EntryKey, first_conflict
from fewdiv.methods.submission import read_submission, submission_folders
from fewdiv.results.result import Result

from ..reading.audit import DIVERSITY_RANGES, has_data, suite_of
from ..rows.settings import Setting

# Points of accuracy, on average over seeds: other arithmetic sends training along another path, much as
# another seed does, so one honest fit can lie further off.
DEFAULT_TOLERANCE = 3.0
# How far another fit's diversity may lie, as a share of each figure's range.
DIVERSITY_TOLERANCE = 0.05

_MUST_AGREE = "supervised", "transductive", "external_data", "fitted_elsewhere", "episodes_sha256"
_SETTINGS = "budget", "shots", "ways", "queries", "episodes", "split"
_MACHINE = "device", "threads", "fit_device", "fit_threads", "precision", "versions"


@dataclass(frozen=True)
class Rerun:
    stored: Result
    again: Result
    tolerance: float | None  # None where the predictions must be identical
    gaps: Sequence[float] = ()  # in accuracy, of all the seeds whose mean the tolerance holds for

    @property
    def agreement(self) -> float:
        """The percent of predictions that are the same."""
        return float(100 * (self.stored.predicted() == self.again.predicted()).mean())

    @property
    def averaging(self) -> str:
        """The words that follow the tolerance, if it holds for a mean."""
        return f" on average over {len(self.gaps)} seeds" if len(self.gaps) > 1 else ""

    @property
    def problem(self) -> str | None:
        stored, again = self.stored, self.again
        # Within a revision, a class may gain options that a stored result does not have.
        for field in ("options", "inputs"):
            was, now = getattr(stored, field), getattr(again, field)
            name = first_conflict(was, now)
            if name is not None:
                return f"field '{field}' has {was[name]!r} for {name!r}, but the rerun has {now[name]!r}"
        for field in _MUST_AGREE:
            was, now = getattr(stored, field), getattr(again, field)
            if was != now:
                return f"field '{field}' is {was!r}, but the rerun has {now!r}"
        if self.tolerance is None and self.agreement < 100:
            return (
                "field 'predictions' differs from the rerun's on the same kind of machine (if it is another "
                "after all, give --tolerance; if the method has changed, it needs a new revision)"
            )
        gaps = self.gaps or [_gap(stored, again)]
        if self.tolerance is not None and fmean(gaps) > self.tolerance:
            return f"field 'accuracy' is more than {self.tolerance:g} points from the rerun's{self.averaging}"
        if not self._diversity_agrees:
            return f"field 'diversity' is {stored.diversity!r}, but the rerun has {again.diversity!r}"
        return None

    @property
    def _diversity_agrees(self) -> bool:
        stored, again = self.stored.diversity, self.again.diversity
        if stored is None or again is None or self.tolerance is None:
            return stored == again
        return all(
            abs((getattr(stored, name) or 0) - (getattr(again, name) or 0)) <= DIVERSITY_TOLERANCE * highest
            for name, highest in DIVERSITY_RANGES.items()
        )


def _gap(stored: Result, again: Result) -> float:
    return abs(stored.accuracy - again.accuracy)


def why_not_rerun(result: Result, method: str | None = None) -> str | None:
    """Say why a result cannot be rerun here, in words that follow "results", or None if it can.

    `method` takes its submission's place.
    """
    if result.handed_in:
        return f"of {result.method} that were handed in, with no code to run"
    folder = _submission_folder(result)
    if method is None and folder is not None:
        revision = read_submission(folder).revision
        if revision != result.revision:
            return f"of revision {result.revision} of {result.method}, whose code is at revision {revision}"
    fingerprints = Setting.of(result).fingerprints
    if not all(has_data(name, fingerprint) for name, fingerprint in fingerprints.items()):
        return f"on {result.suite}, whose copy of the data is not here"
    return None


def rerun(
    results: Sequence[Result], method: str | None = None, device: str = "auto", tolerance: float | None = None
) -> Iterator[Rerun]:
    """Run `results` again. They share fits, but none is taken from the user's cache or left in it."""
    ordered = sorted(results, key=lambda result: (result.method, Setting.of(result), result.seed))
    with draft_folder() as folder:
        for seeds in grouped(ordered, lambda result: (EntryKey.of(result), Setting.of(result))).values():
            pairs = [(stored, _run_again(stored, method, device, folder)) for stored in seeds]
            yield from judge(pairs, tolerance)


def judge(pairs: Sequence[tuple[Result, Result]], tolerance: float | None = None) -> list[Rerun]:
    """Find the rule that each of one method's (stored, rerun) pairs in one setting must meet."""
    if tolerance is not None:
        return [Rerun(stored, again, tolerance) for stored, again in pairs]
    gaps = [_gap(stored, again) for stored, again in pairs if not _same_arithmetic(stored, again)]
    return [
        Rerun(*pair, None) if _same_arithmetic(*pair) else Rerun(*pair, DEFAULT_TOLERANCE, gaps)
        for pair in pairs
    ]


def _same_arithmetic(stored: Result, again: Result) -> bool:
    """Whether two runs should agree to the last sum, which those on a GPU never do."""
    same_machine = all(getattr(stored, name) == getattr(again, name) for name in _MACHINE)
    return same_machine and stored.device.startswith("cpu")


def _run_again(stored: Result, method: str | None, device: str, folder: Path) -> Result:
    (again,) = fewdiv.evaluate(
        method or _submission_folder(stored) or stored.method,
        suite_of(stored) or stored.suite,
        seeds=stored.seed,
        **{name: getattr(stored, name) for name in _SETTINGS},
        options=stored.overrides,
        device=device,
        out=folder / "results",
        cache=folder / "fits",
    )
    return again


def _submission_folder(result: Result) -> Path | None:
    return result.submission_folder or submission_folders().get(result.method)
