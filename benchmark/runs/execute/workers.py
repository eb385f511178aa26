"""Running jobs in local worker processes."""

import os
import subprocess
import sys
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import torch

from ...devices.choice import choose_device
from ...progress import note, track
from ..plan.jobs import Job, Outcome
from . import job_files

# A worker that is killed starts again from its checkpoint, this many times in all.
ATTEMPTS = 3


@dataclass(frozen=True)
class _Worker:
    number: int  # of its job
    attempt: int
    path: Path
    process: subprocess.Popen


def run_locally(jobs: list[Job], at_once: int) -> list[tuple[Job, Outcome]]:
    """Each worker has a GPU in turn, and an equal share of the threads."""
    folder = job_files.new_sweep_folder()
    at_once = min(at_once, len(jobs))
    threads = max(1, torch.get_num_threads() // at_once)
    note(f"{len(jobs)} jobs on {at_once} workers of {threads} threads; logs are in {folder}")
    waiting = deque((number, 1) for number in range(len(jobs)))
    running: dict[int, _Worker] = {}  # by slot
    outcomes: dict[int, Outcome] = {}
    try:
        with track("Jobs", len(jobs)) as advance:
            while waiting or running:
                for slot in range(at_once):
                    if waiting and slot not in running:
                        number, attempt = waiting.popleft()
                        path = job_files.write_job(folder, _on_its_gpu(jobs[number], slot), number)
                        running[slot] = _Worker(number, attempt, path, _start(path, threads))
                time.sleep(0.05)
                for slot in [slot for slot, worker in running.items() if worker.process.poll() is not None]:
                    worker = running.pop(slot)
                    # Not by the exit code, which on Windows does not tell a killed process from another.
                    if not job_files.has_ended(worker.path) and worker.attempt < ATTEMPTS:
                        note(f"The worker for {jobs[worker.number].title} was killed; starting it again")
                        waiting.appendleft((worker.number, worker.attempt + 1))
                    else:
                        outcomes[worker.number] = jobs[worker.number].announce(_outcome(worker), len(jobs))
                        advance(1)
    finally:
        for worker in running.values():
            worker.process.kill()
            worker.process.wait()
    return [(job, outcomes[number]) for number, job in enumerate(jobs)]


def _on_its_gpu(job: Job, slot: int) -> Job:
    asked = job.settings.device
    if asked not in ("auto", "cuda") or choose_device(asked).type != "cuda":
        return job
    settings = job.settings.model_copy(update={"device": f"cuda:{slot % torch.cuda.device_count()}"})
    return job.model_copy(update={"settings": settings})


def _start(path: Path, threads: int) -> subprocess.Popen:
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    # -P keeps the working folder, and any `torch.py` in it, off the import path, as `fewdiv` itself does.
    command = [sys.executable, "-P", "-m", job_files.__name__, str(path), str(os.getpid())]
    with path.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)


def _outcome(worker: _Worker) -> Outcome:
    silent = f"Its process ended with code {worker.process.returncode}."
    return job_files.read_outcome(worker.path, worker.path.with_suffix(".log"), silent)
