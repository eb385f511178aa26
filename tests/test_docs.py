"""The manual's examples run, and its links lead somewhere."""

import json
import re
from statistics import fmean

import pytest
from helpers import REPOSITORY
from toy import make_toy

import fewdiv
from fewdiv.leaderboard.headline import with_headline

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def run_examples(page):
    scope = {"__name__": "__main__"}
    for code in re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text("utf-8"), re.S):
        exec(code, scope)
    return scope


@pytest.mark.parametrize(
    ("page", "name"),
    [
        *(("writing-a-method.md", name) for name in ("Centroid", "Colours", "Energy", "Filters")),
        ("dress.md", "Halves"),
    ],
)
def test_example_methods_beat_chance(page, name):
    make_toy()
    (result,) = fewdiv.evaluate(run_examples(page)[name], "toy", budget="smoke", episodes=200)
    assert result.accuracy > 60


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_headline_table_is_that_of_the_shipped_results():
    readme = (REPOSITORY / "README.md").read_text("utf-8")
    assert with_headline(readme) == readme, "run `python -m fewdiv.leaderboard.headline`"
    files = (REPOSITORY / "submissions/dress/results/quick").glob("room-object-*-5shot-*.json")
    mean = fmean(json.loads(file.read_bytes())["accuracy"] for file in files)
    assert re.search(rf"^\| `dress`.*? \| quick \| [^|]+ \| {mean:.1f} ± ", readme, re.M)
