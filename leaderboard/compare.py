"""Two methods on the same episodes: the paired difference, its interval and its effect size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fewdiv.errors import InputError, unknown
from fewdiv.results.statistics import Estimate, effect_size, estimate

from .board import Selection
from .entries import Entry, build_entries, paired_seeds, variant_name
from .ranking import like_settings, scopes
from .settings import Setting
from .sources import Sources, load_given


@dataclass(frozen=True)
class Difference:
    """A less B, in points of accuracy, over the seeds that both have."""

    title: str
    suite: str
    setting: Setting
    a: str
    b: str
    seeds: list[int]
    accuracy_a: float
    accuracy_b: float
    gap: Estimate
    effect_size: float | None
    given: tuple[str, str] | None = None  # the sides as the user named them

    @property
    def names(self) -> tuple[str, str]:
        """What to call the sides: two folders may hold the same method."""
        return self.given if self.given and self.a == self.b else (self.a, self.b)

    @property
    def verdict(self) -> str:
        if not self.gap.differs_from_zero:
            return "cannot tell"
        winner = self.names[0 if self.gap.mean > 0 else 1]
        if abs(self.gap.mean) < (self.gap.ci95_episodes or 0):
            return f"{winner} is ahead, within episode noise"
        return f"{winner} is better" + " (these fits)" * (len(self.seeds) < 2)

    def summary(self) -> dict:
        """What `fewdiv compare --json` prints."""
        own = "suite a b seeds accuracy_a accuracy_b effect_size"
        return (
            {name: getattr(self, name) for name in own.split()}
            | {name: getattr(self.setting, name) for name in ("budget", "split", "ways", "shots", "partial")}
            | {"difference": self.gap.mean}
            | {name: getattr(self.gap, name) for name in ("ci95", "ci95_episodes", "covers", "p_value")}
        )


def find_side(name: str, entries: Sequence[Entry], sources: Sources) -> list[Entry]:
    """The entries that a name stands for, or those at a path."""
    file, _, class_name = name.rpartition(":")
    wanted = class_name if file.endswith(".py") else name
    if named := [entry for entry in entries if wanted in (entry.label, variant_name(entry.first))]:
        return named
    if name in sources.submissions and not any(entry.first.method == name for entry in entries):
        raise InputError(
            f"{name} has no results yet. `fewdiv eval --method {name} --suite builtin` makes some."
        )
    if not Path(name).exists():
        if wanted == name and "[" not in name and Path(name).name != name:
            raise InputError(f"{name} does not exist. Give a folder or file of results, or a method's name.")
        raise unknown("method with results", wanted, {entry.label for entry in entries})
    found, _ = build_entries(Sources([], load_given([Path(name)]), sources.submissions))
    if len(labels := sorted({entry.label for entry in found})) > 1:
        raise InputError(
            f"{name} holds results of {', '.join(labels)}. Name one, and add `--results {name}`."
        )
    return found


def compare(a: str, b: str, sources: Sources, selection: Selection) -> tuple[list[Difference], list[str]]:
    """The differences in every setting that both were run in, and notes on what was left out."""
    entries, notes = build_entries(sources)
    sides = [find_side(name, entries, sources) for name in (a, b)]
    notes = [note for note in notes if any(note.startswith(f"{side[0].label},") for side in sides)]
    selection.require_known([*entries, *sides[0], *sides[1]])
    firsts, seconds = map(selection.apply, sides)
    differences = []
    for title, settings in like_settings([*firsts, *seconds]).items():
        for column, scope in scopes(settings):
            # A name can stand for a shipped entry and then the user's; the user's wins a tie.
            pairs = [(x, y, paired_seeds(x, y, scope)) for x in firsts[::-1] for y in seconds[::-1]]
            pairs = [pair for pair in pairs if pair[2] and (a == b or pair[0].runs != pair[1].runs)]
            if pairs:
                x, y, seeds = max(pairs, key=lambda pair: len(pair[2]))
                found = _difference(title, column.title, scope, x, y, seeds)
                differences.append(replace(found, given=(a, b)))
    if not differences:
        raise InputError(
            f"{a} and {b} share no episodes: they need the same suite, data, budget, shots and seed. "
            f"{a} has {_describe(firsts)}; {b} has {_describe(seconds)}. Run `fewdiv eval` on both alike."
        )
    return differences, notes


def _difference(
    title: str, suite: str, scope: list[Setting], a: Entry, b: Entry, seeds: list[int]
) -> Difference:
    first, second = a.scores(scope, seeds), b.scores(scope, seeds)
    gaps = first - second
    accuracies = float(first.mean()), float(second.mean())
    statistics = estimate(gaps, over_seeds=True), effect_size(gaps)
    return Difference(title, suite, scope[0], a.label, b.label, seeds, *accuracies, *statistics)


def _describe(entries: Sequence[Entry]) -> str:
    runs = [
        f"{setting.suite} ({setting.conditions}, seeds {','.join(map(str, by_seed))})"
        for entry in entries
        for setting, by_seed in entry.runs.items()
    ]
    return ", ".join(runs[:3]) + f" and {len(runs) - 3} more" * (len(runs) > 3) if runs else "none selected"
