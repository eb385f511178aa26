"""Handing a job to another process, through a file. Run as a module, this is that process."""

import os
import sys
import threading
import time
import uuid
from pathlib import Path

from ..errors import InputError, RunError
from ..files import safe_name, write_atomically
from ..home import home
from ..methods.registry import find_method
from ..progress import note
from .jobs import Job, Outcome, run_job


def new_sweep_folder() -> Path:
    return home() / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"


def write_job(folder: Path, job: Job) -> Path:
    name = safe_name(f"{job.method}-{job.suites[0].name}-seed{job.seed}", ".+-")
    write_atomically(folder / f"{name}.job", job.model_dump_json(indent=1))
    return folder / f"{name}.job"


def run_job_file(path: Path) -> None:
    job = Job.model_validate_json(path.read_bytes())
    try:
        outcome = run_job(job, find_method(job.address or job.method))
    except (InputError, RunError) as error:
        outcome = Outcome(status="failed", message=str(error))
    note(f"{outcome.trace}{outcome.status}: {outcome.message or job.title}")
    write_atomically(path.with_suffix(".outcome"), outcome.model_dump_json())


def read_outcome(path: Path, log: Path, otherwise: str) -> Outcome:
    """How the job in `path` ended; `otherwise` says why it left no word. Failures name `log`."""
    outcome = Outcome(status="failed", message=otherwise)
    if path.with_suffix(".outcome").exists():
        outcome = Outcome.model_validate_json(path.with_suffix(".outcome").read_bytes())
    if outcome.status in ("failed", "bad input"):
        outcome.message, outcome.trace = f"{outcome.message} Log: {log}", ""
    return outcome


def _exit_with_parent() -> None:
    # The parent holds the other end of standard input, so even its `kill -9` leaves no worker behind.
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    run_job_file(Path(sys.argv[1]))
