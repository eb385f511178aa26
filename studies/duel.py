"""Running USL and MAML on one suite, as `fewdiv eval` would, for the studies on images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fewdiv import InputError
from fewdiv.progress import note
from fewdiv.runs.evaluation import run_plan
from fewdiv.runs.planning import Plan, make_plan
from fewdiv.tasks.suites import Suite

from . import converged
from .verdict import contrast

USL, MAMLS = "ConvergedUsl", {5: "ConvergedMaml5", 10: "ConvergedMaml10"}


def plan_duel(suite: Suite, out: Path, options: Mapping[str, Any], **how: Any) -> Plan:
    """`how` has the arguments of `fewdiv.evaluate`. Planning refuses bad input, and trains nothing."""
    if how.get("episodes") == 1:
        raise InputError("A study's intervals need at least 2 episodes. Raise --episodes.")
    # By file, so that worker processes can load them.
    methods = [f"{converged.__file__}:{name}" for name in (USL, *MAMLS.values())]
    return make_plan(methods, [suite], options=options, out=out / "results", **how)


def run_duel(plan: Plan, jobs: int = 1) -> list[dict[str, Any]]:
    """A row for each number of adaptation steps."""
    results, error = run_plan(plan, jobs)
    if error:
        raise error
    results.sort(key=lambda result: result.seed)
    scores = {
        name: np.array([result.episode_accuracies() for result in results if result.method == name])
        for name in plan.sources
    }
    first = results[0]
    setting = {
        name: getattr(first, name) for name in ("suite", "partial", "budget", "split", "ways", "shots")
    }
    setting |= {"episodes": first.episodes, "seeds": len(scores[USL]), "width": first.options["width"]}
    training = _training(plan, USL, "usl") | _training(plan, MAMLS[5], "maml")
    return [
        setting | {"adaptation_steps": steps} | contrast(scores[USL], scores[name]) | training
        for steps, name in MAMLS.items()
    ]


def _training(plan: Plan, method: str, prefix: str) -> dict[str, Any]:
    """From the cached fits: the mean steps to the best score, and whether every seed's scores levelled."""
    setups = [job.setup(plan.sources[method]) for job in plan.jobs if job.method == method]
    fits = [setup.fit.method.state_dict()["training"] for setup in setups]
    if any(np.argmax(fit["scores"]) == 0 for fit in fits):
        note(f"Warning: {method} never beat its first check. Raise patience or lr with --set.")
    return {
        f"{prefix}_steps": round(np.mean([fit["steps"] for fit in fits])),
        f"{prefix}_converged": all(fit["converged"] for fit in fits),
    }
