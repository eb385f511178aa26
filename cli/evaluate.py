"""`fewdiv eval`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import flags
from .output import print_json

SWEEPS = "Sweeps"


def evaluate(
    method: Annotated[str, Option("--method", "-m", help="Names, folders or FILE.py:Class, with commas.")],
    suite: Annotated[str, Option("--suite", "-s", help="Suites or groups, with commas.")] = "builtin",
    budget: flags.Budget = "quick",
    seeds: Annotated[str, Option("--seeds", "--seed", help="Such as 0-3 or 0,2.")] = "0",
    shots: Annotated[str, Option(help="Such as 5,10.")] = "5",
    ways: flags.Ways = None,
    queries: flags.Queries = None,
    episodes: flags.Episodes = None,
    split: flags.Split = "test",
    settings: flags.Settings = None,
    device: flags.Device = "auto",
    out: Annotated[
        Path | None, Option(help="Folder for result files.", show_default="FEWDIV_HOME/results")
    ] = None,
    download: Annotated[bool, Option("--download", help="Get data that is absent.")] = False,
    strict: Annotated[bool, Option("--strict", help="Make absent data an error.")] = False,
    as_json: flags.Json = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the plan only.", rich_help_panel=SWEEPS)
    ] = False,
    jobs: Annotated[int, Option(help="Fits to run at once.", rich_help_panel=SWEEPS)] = 1,
    executor: Annotated[str, Option(help="local or slurm.", rich_help_panel=SWEEPS)] = "local",
    slurm_partition: Annotated[str | None, Option(rich_help_panel=SWEEPS)] = None,
    slurm_account: Annotated[str | None, Option(rich_help_panel=SWEEPS)] = None,
    slurm_minutes: Annotated[int, Option(help="Time limit a job.", rich_help_panel=SWEEPS)] = 720,
    slurm_gpus: Annotated[int, Option(help="GPUs a job.", rich_help_panel=SWEEPS)] = 0,
    slurm_cpus: Annotated[int, Option(help="Cores a job.", rich_help_panel=SWEEPS)] = 4,
    slurm_memory: Annotated[int | None, Option(help="Gigabytes a job.", rich_help_panel=SWEEPS)] = None,
) -> None:
    """Fit methods and score them on suites. Finished work is reused."""
    import sys
    from contextlib import redirect_stdout

    from fewdiv.devices.choice import choose_device
    from fewdiv.progress import note
    from fewdiv.runs.arguments import parse_settings
    from fewdiv.runs.evaluation import run_plan
    from fewdiv.runs.forecast import forecast
    from fewdiv.runs.planning import make_plan
    from fewdiv.runs.slurm import SlurmOptions

    from . import reports

    device_kind = choose_device(device).type if executor != "slurm" else "cuda" if slurm_gpus else "cpu"
    # What a method prints must not end up in the table or the JSON.
    with redirect_stdout(sys.stderr):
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
            options=parse_settings(settings or []),
            device=device,
            out=out,
            download=download and not dry_run,
            strict=strict,
        )
    if dry_run:
        reports.print_plan(forecast(plan, device_kind), plan.skipped, as_json)
        return
    slurm = SlurmOptions(slurm_partition, slurm_minutes, slurm_gpus, slurm_cpus, slurm_memory, slurm_account)
    try:
        with redirect_stdout(sys.stderr):
            results, error = run_plan(plan, jobs, executor, slurm)
    except KeyboardInterrupt:
        note("Interrupted. The same command goes on from the last checkpoint.")
        sys.exit(130)
    if as_json:
        print_json({"results": [result.summary() for result in results], "skipped": results.skipped})
    elif results or not error:
        reports.print_results(results, results.skipped)
    if error:
        raise error
