"""What a method's page says of it, besides its tables."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from ..rows.entries import Entry
from ..views.board import Board
from ..views.reported import reported_tables
from ..views.tables import Row, Table
from .links import FileLinks, installed, name_in_repository
from .options import listed_options
from .source import help_of, method_class
from .tuning import tuning_html, tuning_table

# Terms of art in the descriptions of methods.
GLOSSARY = {
    "MAML": "trains a network on many small tasks, so that a few steps on a new task's examples solve it",
    "ridge": "a linear classifier, fitted to an episode's labelled images in one step",
    "frozen": "trained beforehand, and not changed here",
    "features": "the numbers by which an image is described",
    "class token": "a vision transformer's summary of a whole image",
    "encoder": "a network that describes an image by a list of numbers",
    "disentangled": "each of its numbers is meant to follow one way in which images vary",
    "clusters": "groups of similar images, which stand in for classes",
    "partitions": "ways to sort the training images into classes",
    "slots": "descriptions of one part of an image each",
    "support": "an episode's labelled images",
    "factors": "the ways in which images vary, such as colour or shape",
    "head": "the step that classifies an image by its description",
    "contrastive": "learns to describe two altered copies of an image alike",
    "SimCLR": "learns to describe two altered copies of an image alike",
    "VAE": "a network that learns to compress images and rebuild them",
    "prototypical": "gives an image the class whose examples are nearest on average",
}


class Standing(NamedTuple):
    """A row's place in a ranking."""

    table: Table
    row: Row
    rivals: int  # the ranked rows of its track


def standings(tables: Sequence[Table]) -> dict[str, list[Standing]]:
    """Each method's places: shipped and ranked ones first, by group of suites, then by the most rivals."""
    found = defaultdict(list)
    for table in tables:
        for rows in table.sections.values():
            rivals = sum(bool(row.rank) for row in rows)
            for row in rows:
                if row.entry and (table.view == "accuracy" or row.entry.ablation_of):
                    found[row.entry.first.method].append(Standing(table, row, rivals))
    groups = list(dict.fromkeys(table.suites for table in tables))

    def order(place: Standing) -> tuple:
        table, row, rivals = place
        return row.is_own, not row.rank, not row.cells[-1], groups.index(table.suites), -rivals

    return {method: sorted(places, key=order) for method, places in found.items()}


def method_page(board: Board, entries: list[Entry], links: FileLinks) -> dict[str, object]:
    about, name = entries[0].submission, entries[0].first.method
    cls = method_class(name, board.submissions)
    code = name_in_repository(cls.path) if cls else None
    helps, is_dress = help_of(cls), bool(code and code.startswith("dress/"))
    # What is ranked now comes first, and of that the entry with the most results.
    entries = sorted(entries, key=lambda entry: (entry.is_other_revision, entry.is_own, -len(entry.results)))
    description = about.description if about else ""
    published = []
    if "reported" in board.views:
        published = reported_tables(replace(board.selection, methods=[name]), board.submissions)
    return {
        "method": name,
        "about": about,
        "terms": {term: text for term, text in GLOSSARY.items() if re.search(rf"(?i)\b{term}", description)},
        "code": code,
        "manual": _manual(code) if code else None,
        "entries": {entry: listed_options(entry, helps, is_dress) for entry in entries},
        "tuning_html": tuning_html(about, links) if about else "",
        "tuning_table": tuning_table(about) if about else None,
        "published": published,
    }


def _manual(code: str) -> str:
    """Name the manual's page on some code: that of its folder's name, or else the one on all methods."""
    page = f"docs/{PurePosixPath(code).parent.name}.md"
    return page if installed(page).is_file() else "docs/methods.md"
