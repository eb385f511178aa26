"""Running jobs in local worker processes."""

import os
import subprocess
import sys
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import torch

from ..devices.choice import choose_device
from ..progress import note, track
from . import job_files
from .jobs import Job, Outcome

# A worker that is killed starts again from its checkpoint, this many times in all.
ATTEMPTS = 3


@dataclass
class _Task:
    job: Job
    path: Path | None = None
    process: subprocess.Popen | None = None
    attempts: int = 0


def run_locally(waves: list[list[Job]], workers: int) -> list[tuple[Job, Outcome]]:
    """Each worker has a GPU in turn, and an equal share of the threads."""
    tasks = [_Task(job) for wave in waves for job in wave]
    if not tasks:
        return []
    folder, workers = job_files.new_sweep_folder(), min(workers, len(tasks))
    threads = max(1, torch.get_num_threads() // workers)
    note(f"{len(tasks)} jobs on {workers} workers of {threads} threads; logs are in {folder}")
    waiting, running, outcomes = deque(tasks), dict[int, _Task](), dict[int, Outcome]()
    try:
        with track("Jobs", len(tasks)) as advance:
            while waiting or running:
                for slot in set(range(workers)) - set(running):
                    if waiting:
                        running[slot] = _start(waiting.popleft(), folder, slot, threads)
                time.sleep(0.05)
                for slot, task in list(running.items()):
                    assert task.process and task.path
                    if (code := task.process.poll()) is None:
                        continue
                    task.process.communicate()
                    del running[slot]
                    if code < 0 and task.attempts < ATTEMPTS:
                        note(f"The worker for {task.job.title} was killed; starting it again")
                        waiting.appendleft(task)
                        continue
                    silent = f"Its process ended with code {code}."
                    outcomes[id(task)] = job_files.read_outcome(
                        task.path, task.path.with_suffix(".log"), silent
                    )
                    advance(1)
    finally:
        for task in running.values():
            assert task.process
            task.process.kill()
            task.process.communicate()
    return [(task.job, outcomes[id(task)]) for task in tasks]


def _start(task: _Task, folder: Path, slot: int, threads: int) -> _Task:
    job = task.job
    if job.device in ("auto", "cuda") and choose_device(job.device).type == "cuda":
        job = job.model_copy(update={"device": f"cuda:{slot % torch.cuda.device_count()}"})
    task.path, task.attempts = job_files.write_job(folder, job), task.attempts + 1
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    # -P keeps the working folder, and any `torch.py` in it, off the import path, as `fewdiv` itself does.
    command = [sys.executable, "-P", "-m", job_files.__name__, str(task.path)]
    with task.path.with_suffix(".log").open("ab") as log:
        task.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
        )
    return task
