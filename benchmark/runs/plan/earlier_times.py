"""The times of work that the table of steps lacks: from earlier results, or else guessed from the budget."""

from statistics import median
from typing import NamedTuple

from ...errors import InputError
from ...methods.submission import shipped_folder
from ...results.result import Result, load_result
from ..record.result_files import method_folder
from .jobs import Job

# Orders of magnitude, as (a fit, 1,000 episodes), for a method with no earlier result.
GUESSED_SECONDS = {
    "cpu": {"smoke": (5, 1), "quick": (180, 20), "long": (1_500, 40), "paper": (100_000, 120)},
    "cuda": {"smoke": (5, 1), "quick": (60, 5), "long": (300, 5), "paper": (10_000, 20)},
}


class Times(NamedTuple):
    fit_seconds: float
    episode_seconds: float
    guessed: bool


def earlier_results(job: Job) -> list[Result]:
    """Find the results of the job's method, budget and options, whether shipped or the user's."""
    results = []
    for folder in {method_folder(job.settings, job.method), shipped_folder() / job.method}:
        for path in folder.rglob("*.json"):
            try:
                results.append(load_result(path))
            except InputError:
                continue  # only an estimate depends on it
    return [
        result
        for result in results
        if result.method == job.method
        and result.budget == job.settings.budget
        and set(result.overrides) == set(job.overrides)
    ]


def earlier_times(job: Job, earlier: list[Result], device_kind: str) -> Times:
    """Take the medians of `earlier` on this kind of device, and on the job's data if there are any."""
    # A CPU's times are an upper bound for a GPU that the method has never run on.
    on_cpu = [result for result in earlier if result.fit_device.startswith("cpu")]
    usable = [result for result in earlier if result.fit_device.startswith(device_kind)] or on_cpu
    alike = [result for result in usable if result.train_data == job.suites[0].train_data] or usable
    if not alike:
        fit_seconds, test_seconds = GUESSED_SECONDS[device_kind][job.settings.budget]
        return Times(fit_seconds, test_seconds / 1000, guessed=True)
    episode_seconds = median(result.test_seconds / result.episodes for result in alike)
    return Times(median(result.fit_seconds for result in alike), episode_seconds, guessed=False)
