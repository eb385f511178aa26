"""The closing table of `fewdiv eval`, and the plan of `--dry-run`."""

import os
from collections.abc import Sequence

from fewdiv.progress import duration
from fewdiv.results.result import Result
from fewdiv.runs.forecast import Forecast

from .output import print_json, print_table

BUDGET_MEANINGS = {
    "smoke": "a wiring check; these numbers mean nothing",
    "quick": "reduced training; not comparable with published numbers",
    "long": "up to half an hour of training; not comparable with published numbers",
    "paper": "the published settings",
}


def print_results(results: Sequence[Result], skipped: Sequence[dict[str, str]]) -> None:
    if results:
        first = results[0]
        rows = [
            (
                *(r.method, r.suite, f"{r.ways}-way {r.shots}-shot", r.seed, r.episodes),
                f"{r.accuracy:.2f}" + ("" if r.ci95 is None else f" ± {r.ci95:.2f}"),
                *(duration(r.fit_seconds), duration(r.test_seconds), ", ".join(_marks(r))),
            )
            for r in results
        ]
        headers = "method", "suite", "task", "seed", "episodes", "accuracy %", "fit", "test", "notes"
        print_table(
            headers, rows, f"Budget: {first.budget} ({BUDGET_MEANINGS[first.budget]}). Split: {first.split}."
        )
        print("\n± is the 95% interval over episodes, for that seed's fit.")
        print(
            f"Result files: {os.path.commonpath([result.path.parent for result in results if result.path])}"
        )
    _print_skipped(skipped)


def _marks(result: Result) -> list[str]:
    marks = {
        "partial data": result.partial,
        "supervised": result.supervised,
        "transductive": result.transductive,
        "fitted elsewhere": result.fitted_elsewhere,
        "external data": result.external_data,
    }
    return [mark for mark, holds in marks.items() if holds] + [
        f"{k}={v}" for k, v in result.overrides.items()
    ]


def _print_skipped(skipped: Sequence[dict[str, str]]) -> None:
    if skipped:
        print()
        rows = [
            (" on ".join(filter(None, (skip.get("method"), skip["suite"]))), skip["reason"])
            for skip in skipped
        ]
        print_table(("suite", "reason"), rows, "Not run:")


def print_plan(forecasts: Sequence[Forecast], skipped: Sequence[dict[str, str]], as_json: bool) -> None:
    if as_json:
        fits = [
            {"method": f.job.method, "suites": [suite.name for suite in f.job.suites], "seed": f.job.seed}
            | {name: value for name, value in vars(f).items() if name != "job"}
            for f in forecasts
        ]
        print_json({"results": [], "skipped": skipped, "plan": fits})
        return
    rows = [
        (
            *(f.job.method, ", ".join(suite.name for suite in f.job.suites), f.job.seed),
            *("cached" if f.fit_cached else "to do", f"{f.results_cached} of {f.results}"),
            duration(f.seconds) + (" (guess)" if f.guessed and f.seconds else ""),
        )
        for f in forecasts
    ]
    total = duration(sum(f.seconds for f in forecasts))
    title = f"Plan: {len(rows)} fit{'s' * (len(rows) != 1)}, roughly {total} one after another."
    print_table(("method", "suites", "seed", "fit", "results cached", "time left"), rows, title)
    print("\nTimes come from earlier runs, or are guessed from the budget. Shared stages save some.")
    _print_skipped(skipped)
