"""Checks of one result that need neither data nor the method."""

from fewdiv.results.result import UNANSWERED, Result, episode_accuracies
from fewdiv.results.statistics import mean_and_ci95

from .episode_hashes import Expected, shipped_expectation, shipped_fingerprint, tasks_digest

# Below what one prediction is worth in the largest result file, and above any rounding of a sum.
_ROUNDING = 1e-6
# Each figure lies between 0 and this.
DIVERSITY_RANGES = {"score": 1, "error": 1, "random_level": 1, "learnability": 100}


def result_problem(result: Result) -> str | None:
    """The first thing that is wrong, as a phrase that names the field."""
    for check in (_suite_problem, _shipped_hash_problem, _score_problem, _options_problem, _impossible_field):
        if problem := check(result):
            return problem
    return None


def _shipped_hash_problem(result: Result) -> str | None:
    expected = shipped_expectation(result)
    return episodes_problem(result, expected) if expected else None


def episodes_problem(result: Result, expected: Expected) -> str | None:
    episodes = f"{result.suite} at {result.shots} shots and seed {result.seed}"
    if result.episodes_sha256 != expected.episodes:
        return f"field 'episodes_sha256': these are not the episodes of {episodes}"
    if tasks_digest(result.task_codes(), result.factors) != expected.tasks:
        return f"fields 'tasks' and 'factors': these are not the tasks of {episodes}"
    return None


def _score_problem(result: Result) -> str | None:
    predicted = result.predicted()
    accuracy, ci95 = mean_and_ci95(episode_accuracies(predicted, result.episode_key))
    for field, stated, rescored in (("accuracy", result.accuracy, accuracy), ("ci95", result.ci95, ci95)):
        if not _same_figure(stated, rescored):
            shown = None if rescored is None else round(rescored, 6)
            return f"field '{field}' is {stated}, but the stored predictions give {shown}"
    counted = (predicted == UNANSWERED).sum()
    if counted != result.unanswered:
        return f"field 'unanswered' is {result.unanswered}, but the stored predictions give {counted}"
    return None


def _same_figure(a: float | None, b: float | None) -> bool:
    if a is None or b is None:
        return a == b
    return abs(a - b) <= _ROUNDING


def _suite_problem(result: Result) -> str | None:
    suite = result.declared_suite
    if suite is None:
        return None
    if result.suite_version > suite.version:
        return f"field 'suite_version' is {result.suite_version}, from a newer fewdiv (upgrade fewdiv)"
    if result.suite_version < suite.version:
        return None
    expected: dict[str, object] = {"data": suite.data_for(result.split), "train_data": suite.train_data}
    if fingerprint := shipped_fingerprint(suite.data):
        expected |= {"data_fingerprint": fingerprint, "train_fingerprint": fingerprint, "partial": False}
    for field, value in expected.items():
        if getattr(result, field) != value:
            return f"field '{field}' is {getattr(result, field)!r}, but {suite.name} has {value!r}"
    return None


def _impossible_field(result: Result) -> str | None:
    if result.suite_version < 1:
        return f"field 'suite_version' is {result.suite_version}, but versions start at 1"
    if result.train_data == result.data and result.train_fingerprint != result.data_fingerprint:
        return "field 'train_fingerprint' differs from field 'data_fingerprint', of the same data set"
    for name, highest in DIVERSITY_RANGES.items():
        value = getattr(result.diversity, name, None)
        if value is not None and not 0 <= value <= highest:
            return f"field 'diversity' has {name} {value}, outside 0 to {highest}"
    return None


def _options_problem(result: Result) -> str | None:
    for name, value in result.overrides.items():
        if name not in result.options or result.options[name] != value:
            return f"field 'overrides' sets {name!r} to {value!r}, but field 'options' does not"
    return None
