"""Two methods on the same episodes: the paired difference, its interval and its effect size."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from fewdiv.errors import InputError, unknown
from fewdiv.identity.row import variant_name
from fewdiv.methods.model_folders import result_name
from fewdiv.results.result import Result
from fewdiv.results.statistics import Estimate, effect_size

from .reading.sources import Sources, load_given
from .rows.entries import Entry, Note, build_entries, paired_seeds
from .rows.selection import Selection
from .rows.settings import Setting
from .views.ranking import like_settings, paired_difference, scopes

# A method as the leaderboard names it, a path to its results, or the results themselves.
Side = str | Sequence[Result]


@dataclass(frozen=True)
class Difference:
    """A's accuracy minus B's, in points, over the seeds that both have."""

    title: str  # of the leaderboard's table that holds the suite
    suite: str
    setting: Setting
    a: str
    b: str
    names: tuple[str, str]  # what to call the sides: `a` and `b`, unless two folders hold the same method
    seeds: list[int]
    accuracy_a: float
    accuracy_b: float
    gap: Estimate
    effect_size: float | None
    fitted_elsewhere: list[str]  # those of `names` whose training the benchmark did not see

    @property
    def difference(self) -> float:
        return self.gap.mean

    @property
    def ci95(self) -> float | None:
        """Half the width of the difference's 95% interval. `gap.covers` says what it covers."""
        return self.gap.ci95

    @property
    def p_value(self) -> float | None:
        return self.gap.p_value

    @property
    def verdict(self) -> str:
        if not self.gap.differs_from_zero:
            return "cannot tell"
        winner = self.names[0] if self.gap.mean > 0 else self.names[1]
        if abs(self.gap.mean) < (self.gap.ci95_episodes or 0):
            return f"{winner} is ahead, within episode noise"
        if self.gap.covers == "episodes":
            return f"{winner} is better (these fits)"
        return f"{winner} is better"

    def summary(self) -> dict[str, Any]:
        """What `fewdiv compare --json` prints."""
        factors = [name for name, _ in self.setting.factors]
        return {
            **{
                name: getattr(self, name) for name in ("suite", "a", "b", "seeds", "accuracy_a", "accuracy_b")
            },
            "effect_size": self.effect_size,
            **{name: getattr(self.setting, name) for name in ("budget", "split", "ways", "shots", "partial")},
            "difference": self.gap.mean,
            "ci95": self.gap.ci95,
            "ci95_episodes": self.gap.ci95_episodes,
            "covers": self.gap.covers,
            "p_value": self.gap.p_value,
            "factors": factors if self.suite == self.setting.suite else None,
            "fitted_elsewhere": self.fitted_elsewhere,
        }


def find_side(
    side: Side, name: str, entries: Sequence[Entry], sources: Sources
) -> tuple[list[Entry], list[Note]]:
    """Find the entries of one revision that a side stands for, and notes on them if they are not `entries`.

    A method's name stands for all its rows. `precedence` tells which of them it means where several would do.
    """
    found: list[Entry] = []
    notes: list[Note] = []
    if isinstance(side, str):
        found = [each for each in entries if _row_name(side) in (*each.names, variant_name(each.first))]
    if not found:
        results = _results_at(side, entries, sources) if isinstance(side, str) else list(side)
        found, notes = build_entries(Sources([], results, sources.submissions))
    if not found:
        raise InputError(f"{name} holds no results.")
    if len(variants := sorted({variant_name(entry.first) for entry in found})) > 1:
        fix = (
            f"Name one, and add `--results {name}`." if isinstance(side, str) else "Pass those of one method."
        )
        raise InputError(f"{name} holds results of {', '.join(variants)}. {fix}")
    # The method's current revision, or else the highest.
    revision = max((not entry.is_other_revision, entry.first.revision) for entry in found)[1]
    return [entry for entry in found if entry.first.revision == revision], notes


def _row_name(name: str) -> str:
    file, _, class_name = name.rpartition(":")
    return class_name if file.endswith(".py") else result_name(name)


def _results_at(name: str, entries: Sequence[Entry], sources: Sources) -> list[Result]:
    """Read the results at a name that no row has."""
    if name in sources.submissions and not any(entry.first.method == name for entry in entries):
        raise InputError(
            f"{name} has no results yet. `fewdiv eval --method {name} --suite builtin` makes some."
        )
    if Path(name).exists():
        return load_given([Path(name)])
    if _row_name(name) == name and "[" not in name and Path(name).name != name:
        raise InputError(f"{name} does not exist. Give a folder or file of results, or a method's name.")
    raise unknown("method with results", _row_name(name), {entry.label for entry in entries})


def precedence(*entries: Entry) -> int:
    """Rate rows for a bare name. It means the row without a remark, which is the shipped or submitted one."""
    return sum(entry.label == variant_name(entry.first) for entry in entries)


def other_rows(used: Sequence[Entry], candidates: Sequence[Entry], settings: Sequence[Setting]) -> list[str]:
    """Name the rows that were passed over for the `used` ones, though they have some of these settings."""
    labels = {entry.label for entry in used}
    others = [each.label for each in candidates if each.label not in labels and each.runs.keys() & settings]
    return [
        f'There are also results of "{label}". Give that name to use them.' for label in dict.fromkeys(others)
    ]


def compare_sides(
    a: Side, b: Side, sources: Sources, selection: Selection
) -> tuple[list[Difference], list[str]]:
    """The differences in every setting that both were run in, and notes on what was left out."""
    entries, all_notes = build_entries(sources)
    names, sides = [], []
    notes: list[str] = []
    for letter, side in (("a", a), ("b", b)):
        names.append(side if isinstance(side, str) else letter)
        found, side_notes = find_side(side, names[-1], entries, sources)
        if found[0] in entries:
            side_notes = [
                note for note in all_notes if note.name in (variant_name(found[0].first), found[0].label)
            ]
        sides.append(found)
        notes += map(str, side_notes)
    selection.require_known([*entries, *sides[0], *sides[1]])
    entries_a, entries_b = map(selection.apply, sides)

    differences = []
    for title, settings in like_settings([*entries_a, *entries_b]).items():
        for column, scope in scopes(settings):
            if pair := _best_pair(entries_a, entries_b, scope, with_itself=a == b):
                differences.append(_difference(str(title), column.title, scope, *pair, (names[0], names[1])))
                notes += other_rows(pair, [*entries_a, *entries_b], scope)
    if not differences:
        reason = _why_nothing_is_shared(names[0], entries_a, names[1], entries_b)
        raise InputError(f"{names[0]} and {names[1]} share no episodes. {reason}")
    for name in dict.fromkeys(name for each in differences for name in each.fitted_elsewhere):
        notes.append(f"{name} was fitted outside fewdiv, so no interval here covers its training.")
    return differences, list(dict.fromkeys(notes))


def _best_pair(
    entries_a: Sequence[Entry], entries_b: Sequence[Entry], scope: list[Setting], with_itself: bool
) -> tuple[Entry, Entry] | None:
    """Choose the two entries that the names mean, or else those with the most seeds in common."""
    pairs = [(a, b) for a, b in product(entries_a, entries_b) if paired_seeds(a, b, scope)]
    pairs = [(a, b) for a, b in pairs if with_itself or a.runs != b.runs]
    return max(
        pairs, key=lambda pair: (precedence(*pair), len(paired_seeds(pair[0], pair[1], scope))), default=None
    )


def _difference(
    title: str, suite: str, scope: list[Setting], a: Entry, b: Entry, given_names: tuple[str, str]
) -> Difference:
    seeds = paired_seeds(a, b, scope)
    scores_a, scores_b = a.scores(scope, seeds), b.scores(scope, seeds)
    names = given_names if a.label == b.label else (a.label, b.label)
    return Difference(
        title=title,
        suite=suite,
        setting=scope[0],
        a=a.label,
        b=b.label,
        names=names,
        seeds=seeds,
        accuracy_a=float(scores_a.mean()),
        accuracy_b=float(scores_b.mean()),
        gap=paired_difference(a, b, scope, seeds),
        effect_size=effect_size(scores_a - scores_b),
        fitted_elsewhere=[name for name, entry in zip(names, (a, b), strict=True) if entry.fitted_elsewhere],
    )


def _why_nothing_is_shared(
    name_a: str, entries_a: Sequence[Entry], name_b: str, entries_b: Sequence[Entry]
) -> str:
    """What differs between the two sides' most alike runs."""
    for name, entries in ((name_a, entries_a), (name_b, entries_b)):
        if not entries:
            return f"{name} has no results with the chosen --suite, --budget and --shots."
    runs_a = [list(by_seed.values()) for entry in entries_a for by_seed in entry.runs.values()]
    runs_b = [list(by_seed.values()) for entry in entries_b for by_seed in entry.runs.values()]
    contrasts = [(a[0].suite, _contrast(a, b)) for a, b in product(runs_a, runs_b)]
    suite, contrast = min(contrasts, key=lambda each: ("suite" in each[1], len(each[1])))
    if not contrast:
        return "Both stand for the very same results."
    parts = [f"{what} ({a} for {name_a}, {b} for {name_b})" for what, (a, b) in contrast.items()]
    where = "" if "suite" in contrast else f", on {suite},"
    return f"Their closest runs{where} differ in {'; '.join(parts)}. Run `fewdiv eval` on both alike."


def _contrast(a: Sequence[Result], b: Sequence[Result]) -> dict[str, tuple[object, object]]:
    """By name, what differs between two lists of seeds that each share a setting."""
    facts_a, facts_b = _facts(Setting.of(a[0])), _facts(Setting.of(b[0]))
    contrast = {name: (facts_a[name], facts_b[name]) for name in facts_a if facts_a[name] != facts_b[name]}
    if "suite" in contrast:
        # These follow from the suite.
        for name in ("suite version", "tested factors", "data"):
            contrast.pop(name, None)
    hashes_a = {result.seed: result.episodes_sha256 for result in a}
    hashes_b = {result.seed: result.episodes_sha256 for result in b}
    shared_seeds = sorted(hashes_a.keys() & hashes_b.keys())
    if not shared_seeds:
        contrast["seeds"] = ",".join(map(str, hashes_a)), ",".join(map(str, hashes_b))
    elif not contrast and hashes_a[shared_seeds[0]] != hashes_b[shared_seeds[0]]:
        contrast["the episodes' hash"] = hashes_a[shared_seeds[0]][:12], hashes_b[shared_seeds[0]][:12]
    return contrast


def _facts(setting: Setting) -> dict[str, object]:
    copies = [f"{name} {fingerprint[:8]}" for name, fingerprint in setting.fingerprints.items()]
    data = " and ".join(copies)
    if setting.partial:
        data = f"part of {data}"
    return {
        "suite": setting.distinct_name,
        "suite version": setting.suite_version,
        "tested factors": ", ".join(f"{name} of {levels} levels" for name, levels in setting.factors),
        "data": data,
        **{
            name: getattr(setting, name)
            for name in ("budget", "split", "ways", "shots", "queries", "episodes")
        },
    }
