"""`fewdiv.evaluate`: plan the fits, run them, and gather the results."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..devices.choice import choose_device
from ..errors import InputError, RunError, unknown
from ..results.result import Result, load_result
from .jobs import Job, Outcome, run_job
from .planning import Plan, make_plan
from .workers import run_locally

if TYPE_CHECKING:
    import pandas

    from .slurm import SlurmOptions


class Results(list[Result]):
    """A list of results. `skipped` names each suite that did not run, with the reason."""

    def __init__(self, results: Iterable[Result] = (), skipped: Iterable[dict[str, str]] = ()) -> None:
        super().__init__(results)
        self.skipped = list(skipped)

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        costs = ("fit_seconds", "test_seconds")
        return pandas.DataFrame([r.summary() | {name: getattr(r, name) for name in costs} for r in self])

    def __repr__(self) -> str:
        return self._view().to_string(index=False)

    def _repr_html_(self) -> str:
        return self._view().to_html(index=False)

    def _view(self) -> "pandas.DataFrame":
        return self.to_pandas().drop(columns=["episodes_sha256", "path"], errors="ignore")


def evaluate(
    method: Any,
    suite: str | Iterable[str] = "builtin",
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
    jobs: int = 1,
    executor: str = "local",
    slurm: "SlurmOptions | None" = None,
) -> Results:
    """Do what `fewdiv eval` does; the arguments are its flags, with `options` for `--set`.

    `method` is a name, a submission's folder, "FILE.py:Class", a class, or a list of those. `cache` is
    the folder for fits. If a job fails the others still finish, and are on disk when the error is raised.
    """
    plan = make_plan(
        method,
        suite,
        budget=budget,
        seeds=seeds,
        shots=shots,
        ways=ways,
        queries=queries,
        episodes=episodes,
        split=split,
        options=options,
        device=device,
        out=out,
        cache=cache,
        download=download,
        strict=strict,
    )
    results, error = run_plan(plan, jobs, executor, slurm)
    if error:
        raise error
    return results


def run_plan(
    plan: Plan, jobs: int = 1, executor: str = "local", slurm: "SlurmOptions | None" = None
) -> tuple[Results, Exception | None]:
    """The results that were finished, and the error to raise if some were not."""
    results, failures = Results(skipped=plan.skipped), []
    for job, outcome in _execute(plan, jobs, executor, slurm):
        results.extend(load_result(path) for path in outcome.paths)
        if outcome.status == "not applicable":
            reason = f"not applicable: {outcome.message}"
            skips = ({"suite": suite.name, "method": job.method, "reason": reason} for suite in job.suites)
            results.skipped += [skip for skip in skips if skip not in results.skipped]
        elif outcome.status != "done":
            failures.append((job, outcome))
    if failures:
        return results, _error(failures, len(plan.jobs))
    if plan.jobs and not results:
        skip = results.skipped[-1]
        return results, InputError(f"Nothing ran. {skip['method']} on {skip['suite']} is {skip['reason']}")
    return results, None


def _execute(plan: Plan, jobs: int, executor: str, slurm: "SlurmOptions | None") -> list[tuple[Job, Outcome]]:
    if executor not in ("local", "slurm"):
        raise unknown("executor", executor, ("local", "slurm"))
    if jobs < 1:
        raise InputError(f"--jobs must be 1 or more, not {jobs}.")
    for job in plan.jobs:
        if executor == "local":
            choose_device(job.device)
        if job.address is None and (jobs > 1 or executor == "slurm"):
            raise InputError(
                f"Other processes cannot load the class {job.method}. Put it in a file and name it as "
                f"FILE.py:{job.method}, or run one job at a time."
            )
    if executor == "slurm":
        from .slurm import SlurmOptions, run_on_slurm

        return run_on_slurm(plan.waves(), jobs, slurm or SlurmOptions())
    if jobs > 1:
        return run_locally(plan.waves(), jobs)
    return [(job, run_job(job, plan.sources[job.method])) for wave in plan.waves() for job in wave]


def _error(failures: list[tuple[Job, Outcome]], total: int) -> Exception:
    message = failures[0][1].message
    if total > 1:
        lines = (f"  {job.title}: {outcome.message}" for job, outcome in failures)
        message = "\n".join([f"{len(failures)} of {total} jobs failed.", *lines])
    if all(outcome.status == "bad input" for _, outcome in failures):
        return InputError(message)
    return RunError(message, "".join(dict.fromkeys(outcome.trace for _, outcome in failures)))
