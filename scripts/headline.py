"""The README's table, from the shipped results. `python scripts/headline.py` rewrites it."""

import re
from pathlib import Path

from fewdiv.files import write_atomically
from fewdiv.leaderboard.reading.sources import Sources, gather
from fewdiv.leaderboard.rows.entries import build_entries
from fewdiv.leaderboard.views.ranking import accuracy_cell
from fewdiv.tasks.suites import group_suites

GROUP, BUDGET, SHOTS = "challenge", "quick", 5
# Each column's heading, and the kinds of task that it is the mean of.
COLUMNS = {"one factor": ("single",), "two at once": ("and",), "overall": ("single", "and")}
# Each method in plain words, and what it learns from.
ROWS = {
    "pixel-ridge": ("A linear fit to raw pixels", "nothing"),
    "fsda": ("A small untrained network", "nothing"),
    "dress": ("DRESS", "unlabelled images"),
    "facet": ("Facet (ours)", "unlabelled images"),
    "prism": ("Prism (ours)", "unlabelled images"),
    "dinov2": ("DINOv2-small, last layer", "other images"),
    "dinov2-choose": ("DINOv2-small, choosing layers and regions", "other images"),
    "resnet-50-choose": ("ResNet-50, choosing layers and regions", "other images"),
    "siglip-choose": ("SigLIP-base, choosing layers and regions", "other images"),
    "supervised-all": ("DRESS's learner on the true factors", "labelled images"),
}
_MARKED = re.compile(r"(?<=<!-- headline -->\n).*?(?=<!-- /headline -->)", re.S)


def headline() -> str:
    entries, _ = build_entries(Sources(gather().shipped, [], {}))
    by_label = {entry.label: entry for entry in entries if entry.first.budget == BUDGET}
    lines = [["method", "`--method`", "learns from", *COLUMNS], [":--"] * 3 + ["--:"] * len(COLUMNS)]
    for method, (name, learns_from) in ROWS.items():
        cells = []
        for kinds in COLUMNS.values():
            suites = {suite.name for suite in group_suites(GROUP) if suite.task_kind in kinds}
            settings = [
                each for each in by_label[method].runs if each.suite in suites and each.shots == SHOTS
            ]
            cell = accuracy_cell(by_label[method], settings) if len(settings) == len(suites) else None
            cells.append(cell.figure if cell else "–")
        lines.append([name, f"`{method}`", learns_from, *cells])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def with_headline(readme: str) -> str:
    return _MARKED.sub(lambda _: headline(), readme)


if __name__ == "__main__":
    path = Path("README.md")
    write_atomically(path, with_headline(path.read_text(encoding="utf-8")))
