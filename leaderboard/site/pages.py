"""Writing the site's pages into a folder."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fewdiv import __version__
from fewdiv.data.catalog import catalog
from fewdiv.errors import InputError
from fewdiv.files import write_atomically
from fewdiv.results.result import Result
from fewdiv.tasks.suites import declared_suites

from ..board import Board
from ..entries import with_runs_in
from ..grouping import grouped
from ..ranking import ablation_tables, accuracy_cell, accuracy_tables
from ..reported import reported_tables
from ..settings import GROUP_TITLES
from ..tables import TRACKS, Table
from ..views import hardware
from .examples import example_episodes
from .plots import scatter_svg

# On every page, so that a later build replaces its own files and no others.
MARK = '<meta name="generator" content="fewdiv">'

_CONTENTS = "Methods and suites"
_VIEW_PAGES = {
    "index.html": ("Leaderboard", ("accuracy",)),
    "ablations.html": ("Ablations", ("ablations",)),
    "diversity.html": ("Diversity", ("diversity", "diversity-accuracy")),
    "compute.html": ("Compute", ("compute",)),
    "reported.html": ("Reported", ("reported",)),
}


def page_name(kind: str, name: str) -> str:
    """Safe in a URL and on a disk that ignores case, and different for different names."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:60]
    if plain != name:
        plain += "." + hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{kind}-{plain}.html"


def suite_page(suite: str, group: str | None) -> str:
    """A user's set may have the name of one of our suites, and never shares its page."""
    if group == "custom" and suite in declared_suites():
        return page_name("custom-suite", suite)
    return page_name("suite", suite)


def suite_links(table: Table) -> dict[str, str]:
    """The page of each suite in the table, by name."""
    facts = [column.facts for column in table.columns if "suite" in column.facts]
    return {each["suite"]: suite_page(each["suite"], each.get("group")) for each in facts}


def factor_accuracies(results: Iterable[Result]) -> dict[str, tuple[int, float]]:
    """For each factor, how many episodes have classes that differ in it, and their mean accuracy."""
    scores: dict[str, list[float]] = {}
    for result in results:
        for factors, score in zip(result.task_factors(), result.episode_accuracies(), strict=True):
            for factor in factors:
                scores.setdefault(factor, []).append(score)
    return {factor: (len(each), float(np.mean(each))) for factor, each in sorted(scores.items())}


def write_site(board: Board, folder: Path) -> Path:
    """Returns the front page."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and the site is a folder. Give --out a folder.")
    pages = _render(board)
    ours = {path for path in folder.glob("*.html") if MARK.encode() in path.read_bytes()}
    for name in pages:
        if (folder / name).exists() and folder / name not in ours:
            raise InputError(f"{folder / name} was not written by fewdiv. Move it, or give another --out.")
    for name, html in pages.items():
        write_atomically(folder / name, html)
    for stale in ours - {folder / name for name in pages}:
        stale.unlink()
    return folder / "index.html"


def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = page_name, suite_page, suite_links, scatter_svg, accuracy_cell, factor_accuracies, hardware
    templates.globals |= {helper.__name__: helper for helper in helpers}
    menu = {name: title for name, (title, _) in _VIEW_PAGES.items()} | {"contents.html": _CONTENTS}
    templates.globals |= {"mark": MARK, "menu": menu, "tracks": TRACKS, "version": __version__}
    templates.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    return templates


def _render(board: Board) -> dict[str, str]:
    """Each page's HTML, by file name."""
    templates = _templates()
    pages = {}

    def add(name: str, template: str, title: str, **values: object) -> None:
        pages[name] = templates.get_template(f"{template}.jinja").render(page=name, title=title, **values)

    for name, (title, views) in _VIEW_PAGES.items():
        add(name, "view", title, tables=[table for table in board.tables if table.view in views])

    methods = grouped(board.entries, lambda entry: entry.first.method)
    for method, entries in methods.items():
        add(page_name("method", method), "method", method, entries=entries, about=entries[0].submission)

    links: dict[str, dict[str, str]] = {}  # by group's title and suite
    for name, group in _suites_with_pages(board):
        tables = _suite_tables(board, name, group)
        if group == "custom":
            add(suite_page(name, group), "suite", name, tables=tables, suite=None)
        else:
            suite = declared_suites()[name]
            about = {"suite": suite, "data": catalog()[suite.data], "examples": example_episodes(suite)}
            add(suite_page(name, group), "suite", name, tables=tables, **about)
        links.setdefault(GROUP_TITLES[group], {})[name] = suite_page(name, group)
    add("contents.html", "contents", _CONTENTS, methods=methods, suites=links)
    return pages


def _suites_with_pages(board: Board) -> list[tuple[str, str]]:
    """Each one's name and group. The many `-single` and `-and` outside the challenge need results."""
    suites = [(name, suite.group) for name, suite in declared_suites().items() if suite.group != "kinds"]
    suites += [(setting.suite, setting.group) for entry in board.entries for setting in entry.runs]
    return sorted(dict.fromkeys(suites), key=lambda suite: list(GROUP_TITLES).index(suite[1]))


def _suite_tables(board: Board, suite: str, group: str) -> list[Table]:
    entries = with_runs_in(board.entries, lambda setting: (setting.suite, setting.group) == (suite, group))
    tables = accuracy_tables(entries) + ablation_tables(entries)
    if any(table.view == "reported" for table in board.tables):
        tables += reported_tables(lambda name, shots: name == suite)
    return tables
