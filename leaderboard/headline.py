"""The README's table, from the shipped results. `python -m fewdiv.leaderboard.headline` rewrites it."""

import re
from pathlib import Path

from fewdiv.files import write_atomically

from .entries import Entry, build_entries
from .ranking import accuracy_of, entry_row
from .sources import Sources, gather

SUITES = ("room-object", "room-scene", "celeba-hair", "celeba-primary", "celeba-random")
SHOTS = 5
# Method, budget, and what the reader needs to know of it.
ROWS = (
    ("facet", "paper", "ours; no labels"),
    ("facet", "quick", "ours; no labels"),
    ("dress", "quick", "no labels"),
    ("fsda", "quick", "no training"),
    ("pixel-ridge", "quick", "no training"),
    ("dinov2", "quick", "external weights"),
    ("dinov2-choose", "quick", "external weights"),
    ("resnet-50-choose", "quick", "external weights"),
    ("usl", "quick", "labels"),
    ("supervised-oracle", "quick", "labels"),
)
_MARKED = re.compile(r"(?<=<!-- headline -->\n).*?(?=<!-- /headline -->)", re.S)


def headline() -> str:
    entries, _ = build_entries(Sources(gather().shipped, [], {}))
    # Only a method's highest revision has its bare name as its label.
    by_label = {(entry.label, str(entry.first.budget)): entry for entry in entries}
    titles = [f"`{suite}` (part)" if suite.startswith("celeba") else f"`{suite}`" for suite in SUITES]
    lines = [["method", "budget", "uses", *titles], [":--"] * 3 + ["--:"] * len(SUITES)]
    for method, budget, remark in ROWS:
        entry = by_label[method, budget]
        marks = entry_row(entry, list(entry.runs), []).marks
        lines.append([f"`{method}`{marks}", budget, remark, *(_cell(entry, suite) for suite in SUITES)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(entry: Entry, suite: str) -> str:
    settings = [setting for setting in entry.runs if (setting.suite, setting.shots) == (suite, SHOTS)]
    if not settings:
        return "–"
    found = accuracy_of(entry, settings[:1])
    return f"{found.mean:.1f} ± {found.cautious_ci95:.1f} ({found.seeds})"


def with_headline(readme: str) -> str:
    return _MARKED.sub(lambda _: headline(), readme)


if __name__ == "__main__":
    path = Path("README.md")
    write_atomically(path, with_headline(path.read_text(encoding="utf-8")))
