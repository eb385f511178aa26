"""The closing table of `fewdiv eval`."""

import os
from collections.abc import Sequence

from fewdiv.progress import duration
from fewdiv.results.intervals import figure_text
from fewdiv.results.result import Result, unanswered_text
from fewdiv.results.statistics import episode_ci95

from .output import print_table

BUDGET_MEANINGS = {
    "smoke": "a wiring check; these numbers mean nothing",
    "quick": "reduced training; not comparable with published numbers",
    "long": "up to half an hour of training; not comparable with published numbers",
    "paper": "the published settings",
}


def print_results(results: Sequence[Result], skipped: Sequence[dict[str, str]]) -> None:
    if results:
        budget, split = results[0].budget, results[0].split
        headers = "method", "suite", "task", "seed", "episodes", "accuracy %", "fit", "test", "notes"
        title = f"Budget: {budget} ({BUDGET_MEANINGS[budget]}). Split: {split}."
        print_table(headers, map(_result_row, results), title)
        print("\n± or [ ] is the 95% interval over episodes, for that seed's fit.")
        if any(result.unanswered for result in results):
            print("An unanswered query counts as wrong.")
        folders = [result.path.parent for result in results if result.path]
        print(f"Result files: {os.path.commonpath(folders)}")
    print_skipped(skipped)


def _result_row(result: Result) -> list[object]:
    accuracy = figure_text(result.accuracy, episode_ci95(result.episode_accuracies()), 2)
    if result.unanswered:
        accuracy += f" ({unanswered_text(result.unanswered_percent)})"
    task = f"{result.ways}-way {result.shots}-shot"
    times = duration(result.fit_seconds), duration(result.test_seconds)
    return [result.method, result.suite, task, result.seed, result.episodes, accuracy, *times, _marks(result)]


def _marks(result: Result) -> str:
    marks = {
        "partial data": result.partial,
        "supervised": result.supervised,
        "transductive": result.transductive,
        "fitted elsewhere": result.fitted_elsewhere,
        "external data": result.external_data,
    }
    overrides = [f"{name}={value}" for name, value in result.overrides.items()]
    return ", ".join([mark for mark, holds in marks.items() if holds] + overrides)


def print_skipped(skipped: Sequence[dict[str, str]]) -> None:
    if not skipped:
        return
    rows = []
    for skip in skipped:
        what = f"{skip['method']} on {skip['suite']}" if "method" in skip else skip["suite"]
        rows.append((what, skip["reason"]))
    print()
    print_table(("suite", "reason"), rows, "Not run:")
