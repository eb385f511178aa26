"""Timing rivals in turn, so that a noisy machine slows them all alike."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

import torch

from fewdiv.progress import track

OURS = "fewdiv"


@dataclass
class Measurement:
    name: str
    what: str
    seconds: dict[str, list[float]] = field(default_factory=dict)  # each rival's time in each round
    figures: dict[str, float] = field(default_factory=dict)

    def ratios(self, rival: str) -> list[float]:
        """How many times as long as fewdiv a rival took, round by round."""
        return [theirs / ours for theirs, ours in zip(self.seconds[rival], self.seconds[OURS], strict=True)]

    def summary(self) -> dict:
        timings = {
            rival: {"seconds": spread(times), "ratio": spread(self.ratios(rival))}
            for rival, times in self.seconds.items()
        }
        return {"name": self.name, "what": self.what, "timings": timings, "figures": self.figures}


def spread(values: list[float]) -> dict[str, float]:
    return {"median": median(values), "min": min(values), "max": max(values)}


def timed(action: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    action()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - started


def race(
    name: str, rivals: dict[str, Callable[[], object]], rounds: int, device: torch.device
) -> dict[str, list[float]]:
    """Each rival's seconds in each round, after one round of warming up."""
    seconds: dict[str, list[float]] = {rival: [] for rival in rivals}
    with track(f"Timing {name}", rounds + 1) as advance:
        for _ in range(rounds + 1):
            for rival, action in rivals.items():
                seconds[rival].append(timed(action, device))
            advance(1)
    return {rival: times[1:] for rival, times in seconds.items()}
