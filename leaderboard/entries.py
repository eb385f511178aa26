"""Entries: the results of one version of a method, with one set of options, at one budget."""

import json
import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fewdiv.methods.submission import Submission
from fewdiv.results.result import Result

from .settings import RANKED_SEEDS, Setting
from .sources import Sources, last_used

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def assignments(overrides: dict) -> list[str]:
    """As they are given to `--set`."""
    return [
        f"{name}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for name, value in sorted(overrides.items())
    ]


def variant_name(result: Result) -> str:
    name = (
        f"{result.method}[{','.join(assignments(result.overrides))}]" if result.overrides else result.method
    )
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in name)


def entry_key(result: Result) -> tuple[str, str, str]:
    return variant_name(result), result.budget, result.split


def version_of(result: Result) -> tuple[str, str]:
    return result.code_sha256, json.dumps(result.options, sort_keys=True)


def newest_version(results: Sequence[Result]) -> list[Result]:
    """Those with the code and options of the one that was last used."""
    newest = version_of(last_used(results))
    return [result for result in results if version_of(result) == newest]


@dataclass(frozen=True, eq=False)
class Entry:
    label: str
    runs: dict[Setting, dict[int, Result]]  # by seed
    submission: Submission | None

    @classmethod
    def of(cls, results: Sequence[Result], submission: Submission | None, suffix: str = "") -> "Entry":
        """`results` share their version. Of two runs of one seed, the later counts."""
        runs: dict[Setting, dict[int, Result]] = defaultdict(dict)
        for result in sorted(results, key=lambda result: (result.seed, result.created)):
            runs[Setting.of(result)][result.seed] = result
        return cls(variant_name(results[0]) + suffix, dict(runs), submission)

    @property
    def results(self) -> list[Result]:
        return [result for by_seed in self.runs.values() for result in by_seed.values()]

    @property
    def first(self) -> Result:
        """Stands for all in what they share: method, code, options, budget and split."""
        return self.results[0]

    @property
    def ablation_of(self) -> str | None:
        return self.submission.ablation_of if self.submission else None

    def seeds(self, settings: Sequence[Setting]) -> list[int]:
        """Those that were run in every one of `settings`."""
        return sorted(set.intersection(*(set(self.runs.get(setting, ())) for setting in settings)))

    def counted_seeds(self, settings: Sequence[Setting]) -> list[int]:
        """A ranked score ends at the first seed that is absent, so that lucky ones cannot be picked."""
        seeds = self.seeds(settings)
        if self.status(settings) != "ranked":
            return seeds
        return [seed for place, seed in enumerate(seeds) if seed == place]

    def missing_seeds(self, settings: Sequence[Setting]) -> list[int]:
        return sorted(set(RANKED_SEEDS.get(settings[0].budget, ())) - set(self.seeds(settings)))

    def status(self, settings: Sequence[Setting]) -> str:
        if settings[0].why_unranked:
            return "unranked"
        if self.first.overrides:
            return "variant"
        return "provisional" if self.missing_seeds(settings) else "ranked"

    def scores(self, settings: Sequence[Setting], seeds: Sequence[int]) -> np.ndarray:
        """Percent, [seeds, suites, episodes]."""
        return np.array([[self.runs[each][seed].episode_accuracies() for each in settings] for seed in seeds])

    def command(self, setting: Setting, seeds: Iterable[int]) -> str:
        """The shell command that runs these seeds."""
        flags: dict[str, object] = {"method": self.first.method, "suite": setting.suite}
        flags |= {"budget": setting.budget, "shots": setting.shots, "seeds": ",".join(map(str, seeds))}
        flags |= ({} if setting.split == "test" else {"split": setting.split}) | setting.shape_changes
        words = [word for flag, value in flags.items() for word in (f"--{flag}", str(value))]
        words += [word for each in assignments(self.first.overrides) for word in ("--set", each)]
        return shlex.join(["fewdiv", "eval", *words])


def paired_seeds(a: Entry, b: Entry, settings: Sequence[Setting]) -> list[int]:
    """The seeds that both have, on the very same episodes."""
    return [
        seed
        for seed in sorted(set(a.seeds(settings)) & set(b.seeds(settings)))
        if all(a.runs[each][seed].episodes_sha256 == b.runs[each][seed].episodes_sha256 for each in settings)
    ]


def build_entries(sources: Sources) -> tuple[list[Entry], list[str]]:
    """The entries, and a note on whatever was left out.

    A user's runs join a shipped entry if code and options agree, and else stand beside it.
    """
    shipped, own = grouped(sources.shipped, entry_key), grouped(sources.own, entry_key)
    entries, notes = [], []
    for key in sorted({*shipped, *own}):
        found = [side[key] for side in (shipped, own) if key in side]
        kept = [newest_version(results) for results in found]
        if stale := sum(map(len, found)) - sum(map(len, kept)):
            notes.append(f"{key[0]}, {key[1]} budget: left out {stale} result(s) of earlier code or options.")
        versions = grouped((result for results in kept for result in results), version_of)
        for results, suffix in zip(versions.values(), ("", " (yours)"), strict=False):
            entries.append(Entry.of(results, sources.submissions.get(results[0].method), suffix))
    for entry in entries:
        ignored = {
            seed for each in entry.runs for seed in {*entry.runs[each]} - {*entry.counted_seeds([each])}
        }
        if ignored:
            notes.append(
                f"{entry.label}, {entry.first.budget} budget: a ranked score leaves out seed(s) "
                f"{','.join(map(str, sorted(ignored)))} where an earlier seed was not run."
            )
    return entries, notes
