"""`fewdiv verify --rerun`: fit and predict again, from nothing, and compare.

This is the one place where the leaderboard runs submitted code, and so where torch comes to be loaded.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import fewdiv
from fewdiv.methods.submission import MANIFEST
from fewdiv.results.result import Result

from .audit import DIVERSITY_RANGES
from .entries import grouped, variant_name
from .settings import Setting
from .verify import has_data

# Points of accuracy, on average over seeds: other arithmetic sends training along another path, much as
# another seed does, so one honest fit can lie further off.
DEFAULT_TOLERANCE = 3.0
# How far another fit's diversity may lie, as a share of each figure's range.
DIVERSITY_TOLERANCE = 0.05

_MUST_AGREE = "options", "supervised", "transductive", "external_data", "episodes_sha256"
_MACHINE = "device", "threads", "fit_device", "fit_threads", "versions"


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
    def problem(self) -> str | None:
        for name in _MUST_AGREE:
            if (stored := getattr(self.stored, name)) != (again := getattr(self.again, name)):
                return f"field '{name}' is {stored!r}, but the rerun has {again!r}"
        if self.tolerance is None and self.agreement < 100:
            return (
                "field 'predictions' differs from the rerun's on the same kind of machine "
                "(if it is another after all, give --tolerance)"
            )
        gaps = self.gaps or [abs(self.stored.accuracy - self.again.accuracy)]
        if self.tolerance is not None and fmean(gaps) > self.tolerance:
            scope = f", on average over {len(gaps)} seeds" * (len(gaps) > 1)
            return f"field 'accuracy' is more than {self.tolerance:g} points from the rerun's{scope}"
        if not self._diversity_agrees:
            return (
                f"field 'diversity' is {self.stored.diversity!r}, but the rerun has {self.again.diversity!r}"
            )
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


def can_rerun(result: Result) -> bool:
    copies = {(result.data, result.data_fingerprint), (result.train_data, result.train_fingerprint)}
    return all(has_data(*copy) for copy in copies)


def rerun(
    results: Sequence[Result], method: str | None = None, device: str = "auto", tolerance: float | None = None
) -> Iterator[Rerun]:
    """Fits are shared among `results`, but none is taken from the user's cache or left in it."""
    with tempfile.TemporaryDirectory(prefix="fewdiv-rerun-") as folder:
        ordered = sorted(results, key=lambda result: (result.method, Setting.of(result), result.seed))
        for seeds in grouped(ordered, lambda result: (variant_name(result), Setting.of(result))).values():
            yield from judge([(each, _run_again(each, method, device, folder)) for each in seeds], tolerance)


def judge(seeds: Sequence[tuple[Result, Result]], tolerance: float | None = None) -> list[Rerun]:
    """For one method's (stored, rerun) pairs in one setting, the rule that each must meet."""
    if tolerance is not None:
        return [Rerun(*pair, tolerance) for pair in seeds]
    gaps = [abs(stored.accuracy - again.accuracy) for stored, again in seeds if not _repeats(stored, again)]
    return [
        Rerun(*pair, None) if _repeats(*pair) else Rerun(*pair, DEFAULT_TOLERANCE, gaps) for pair in seeds
    ]


def _repeats(stored: Result, again: Result) -> bool:
    """Whether the arithmetic is the same. A GPU does not repeat its own sums exactly."""
    same = all(getattr(stored, name) == getattr(again, name) for name in _MACHINE)
    return same and stored.device.startswith("cpu")


def _run_again(stored: Result, method: str | None, device: str, folder: str) -> Result:
    same = "budget", "split", "shots", "ways", "queries", "episodes"
    (again,) = fewdiv.evaluate(
        method or _method_of(stored),
        stored.suite,
        seeds=stored.seed,
        options=stored.overrides,
        device=device,
        out=Path(folder, "results"),
        cache=Path(folder, "fits"),
        **{name: getattr(stored, name) for name in same},
    )
    return again


def _method_of(result: Result) -> Path | str:
    """The submission that the file lies in, which may not be the one that its name finds."""
    folders = result.path.resolve().parents if result.path else ()
    own = (folder for folder in folders if folder.name == result.method and (folder / MANIFEST).is_file())
    return next(own, result.method)
