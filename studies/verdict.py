"""USL against MAML on the same episodes: the paired gap, and Miranda et al.'s effect size and verdict."""

from typing import Any

import numpy as np

from fewdiv.leaderboard.statistics import estimate

# Their rule, |d| < 0.01 / s, is a gap of one point.
NEGLIGIBLE_POINTS = 1.0
SIZES = ((0.35, "small"), (0.65, "medium"), (np.inf, "large"))


def contrast(usl: np.ndarray, maml: np.ndarray) -> dict[str, Any]:
    """Of accuracies in percent, [seeds, episodes]. `gap` is MAML less USL; `effect_size` is USL less MAML."""
    gap = estimate((maml - usl)[:, None], over_seeds=True)
    spread = float(np.sqrt((usl.var(ddof=1) + maml.var(ddof=1)) / 2))
    effect = -gap.mean / spread if spread else None
    verdict = "no difference"
    if abs(gap.mean) >= NEGLIGIBLE_POINTS:
        size = next(name for limit, name in SIZES if abs(effect or 1) < limit)
        verdict = f"{'MAML' if gap.mean > 0 else 'USL'} ({size})"
    found = {"gap": gap.mean, "gap_ci95": gap.cautious_ci95, "covers": gap.covers}
    return accuracy("usl", usl) | accuracy("maml", maml) | found | {"effect_size": effect, "verdict": verdict}


def accuracy(name: str, scores: np.ndarray) -> dict[str, Any]:
    found = estimate(scores[:, None], over_seeds=True)
    return {name: found.mean, f"{name}_ci95": found.cautious_ci95}
