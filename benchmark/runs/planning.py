"""From what was asked to a list of distinct fits. Bad input is refused here, before any training."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..contract.options import option_names, plain_options
from ..data.catalog import catalog, how_to_get, is_available, open_store
from ..data.labels import Split, parse_split
from ..errors import InputError, MissingData, unknown
from ..home import fits_folder, results_folder
from ..methods.registry import MethodSource, find_method
from ..results.result import BUDGETS, MAX_PREDICTIONS
from ..tasks.episodes import check_shape, suite_episodes
from ..tasks.suites import Suite, select_suites
from .arguments import parse_names, parse_numbers
from .jobs import Job


@dataclass
class Plan:
    sources: dict[str, MethodSource]
    jobs: list[Job] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)

    def waves(self) -> list[list[Job]]:
        """The jobs, with ablations after the methods whose stages they reuse."""
        later = {
            name
            for name, source in self.sources.items()
            if source.submission and source.submission.ablation_of in self.sources
        }
        waves = [[job for job in self.jobs if (job.method in later) == late] for late in (False, True)]
        return [wave for wave in waves if wave]


def make_plan(
    method: Any,
    suite: str | Iterable[str | Suite],
    *,
    budget: str = "quick",
    seeds: int | str | Iterable[int] = 0,
    shots: int | str | Iterable[int] = 5,
    ways: int | None = None,
    queries: int | None = None,
    episodes: int | None = None,
    split: str = "test",
    options: Mapping[str, Any] | None = None,
    device: Any = "auto",
    out: Path | str | None = None,
    cache: Path | str | None = None,
    download: bool = False,
    strict: bool = False,
) -> Plan:
    """See `fewdiv.evaluate` for the arguments."""
    if budget not in BUDGETS:
        raise unknown("budget", budget, BUDGETS)
    part = parse_split(split)
    seeds, shots = parse_numbers(seeds, "seed"), parse_numbers(shots, "shots")
    given = {"ways": ways, "queries": queries, "episodes": episodes}
    check_shape(**{name: value for name, value in given.items() if value is not None})
    ways, queries, episodes = (value and int(value) for value in given.values())
    asked = select_suites(parse_names(suite))
    plan = Plan(_find_methods(method))
    overrides = _share_out(options or {}, plan.sources, budget)
    suites = [each for each, named in asked if _has_data(each, part, named or strict, download, plan)]
    for each in suites:
        _check_episodes(each, part, shots, ways, queries, episodes)

    for name, source in plan.sources.items():
        supervised = source.build(source.options(budget, overrides[name])).supervised
        served: dict[tuple, list[Suite]] = {}
        for each in suites:
            served.setdefault((each.train_data, ways or each.ways, supervised and each.name), []).append(each)
        common = {
            "method": name,
            "address": source.address,
            "overrides": overrides[name],
            "budget": budget,
            "split": part,
            "shots": shots,
            "queries": queries,
            "episodes": episodes,
            "device": str(device),
            "out": Path(out or results_folder()).expanduser().absolute(),
            "cache": Path(cache or fits_folder()).expanduser().absolute(),
        }
        for (_, fit_ways, _), group in served.items():
            plan.jobs += [
                Job.model_validate(common | {"seed": seed, "ways": fit_ways, "suites": group})
                for seed in seeds
            ]
    return plan


def _find_methods(method: Any) -> dict[str, MethodSource]:
    sources: dict[str, MethodSource] = {}
    for each in parse_names(method):
        source = find_method(each)
        source.code_sha256  # noqa: B018 (taken now, before any of its code runs)
        first = sources.setdefault(source.name, source)
        if first.address != source.address or (source.address is None and first.cls is not source.cls):
            raise InputError(f"Two different methods are called '{source.name}'. Rename one.")
    if not sources:
        raise InputError("No method was named. Try `--method dress`; `fewdiv list methods` shows them all.")
    return sources


def _share_out(
    options: Mapping[str, Any], sources: dict[str, MethodSource], budget: str
) -> dict[str, dict[str, Any]]:
    """Each method's overrides: an option goes to all the methods that have it."""
    names = {name: option_names(source.cls.Options) for name, source in sources.items()}
    known = {option for each in names.values() for option in each}
    for option in options:
        if option not in known:
            raise unknown("option", option, known)
    overrides = {}
    for name, source in sources.items():
        own = {option: value for option, value in options.items() if option in names[name]}
        parsed = plain_options(source.options(budget, own))
        # Text stays as typed, to be parsed the same way in a worker.
        overrides[name] = {
            key: value if isinstance(value, str) else parsed[key] for key, value in own.items()
        }
    return overrides


def _has_data(suite: Suite, split: Split, required: bool, download: bool, plan: Plan) -> bool:
    absent = [name for name in suite.needs(split) if not is_available(name)]
    if download and all(name in catalog() for name in absent):
        from ..data.download import get

        for name in absent:
            get(name)
        return True
    reason = "; ".join(how_to_get(name) for name in absent)
    if absent and required:
        raise MissingData(
            f"The suite {suite.name} {reason}. "
            f"Or use `fewdiv data import {absent[0]} PATH`, or add --download."
        )
    if absent:
        plan.skipped.append({"suite": suite.name, "reason": reason})
    return not absent


def _check_episodes(
    suite: Suite, split: Split, shots: list[int], ways: int | None, queries: int | None, episodes: int | None
) -> None:
    if (episodes or suite.episodes) * (ways or suite.ways) * (queries or suite.queries) > MAX_PREDICTIONS:
        raise InputError(
            f"A result holds {MAX_PREDICTIONS:,} predictions at most. Lower --episodes or --queries."
        )
    labels = open_store(suite.data_for(split)).labels
    suite_episodes(suite, labels, split=split, shots=max(shots), ways=ways, queries=queries, count=1)
