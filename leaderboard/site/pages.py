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

from ..board import Board, Selection
from ..entries import grouped
from ..ranking import ablation_tables, accuracy_cell, accuracy_tables
from ..reported import reported_tables
from ..settings import GROUP_TITLES
from ..tables import TRACKS, Table
from ..views import hardware
from .examples import example_episodes
from .plots import scatter_svg

# On every page, so that a later build replaces its own files and no others.
MARK = '<meta name="generator" content="fewdiv">'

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
    return f"{kind}-{plain}{f'.{hashlib.sha256(name.encode()).hexdigest()[:8]}' * (plain != name)}.html"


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


def _render(board: Board) -> dict[str, str]:
    loader = FileSystemLoader(Path(__file__).parent)
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    helpers = page_name, scatter_svg, accuracy_cell, factor_accuracies, hardware
    templates.globals |= {helper.__name__: helper for helper in helpers}
    menu = {name: title for name, (title, _) in _VIEW_PAGES.items()} | {"contents.html": "Methods and suites"}
    templates.globals |= {"mark": MARK, "menu": menu, "tracks": TRACKS, "version": __version__}
    templates.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    pages = {}

    def add(name: str, template: str, title: str, **values: object) -> None:
        pages[name] = templates.get_template(f"{template}.jinja").render(page=name, title=title, **values)

    for name, (title, views) in _VIEW_PAGES.items():
        add(name, "view", title, tables=[table for table in board.tables if table.view in views])
    methods = grouped(board.entries, lambda entry: entry.first.method)
    for method, entries in methods.items():
        add(page_name("method", method), "method", method, entries=entries, about=entries[0].submission)
    groups = {name: suite.group for name, suite in declared_suites().items()}
    groups |= {setting.suite: setting.group for entry in board.entries for setting in entry.runs}
    for name in groups:
        suite = declared_suites().get(name)
        described = {"data": catalog()[suite.data], "examples": example_episodes(suite)} if suite else {}
        add(
            page_name("suite", name),
            "suite",
            name,
            suite=suite,
            tables=_suite_tables(board, name),
            **described,
        )
    suites = grouped(groups, lambda name: GROUP_TITLES[groups[name]])
    add("contents.html", "contents", menu["contents.html"], methods=methods, suites=suites)
    return pages


def _suite_tables(board: Board, suite: str) -> list[Table]:
    selection = Selection(suites=[suite])
    entries = selection.apply(board.entries)
    shown = any(table.view == "reported" for table in board.tables)
    return [*accuracy_tables(entries), *ablation_tables(entries), *reported_tables(selection.has) * shown]
