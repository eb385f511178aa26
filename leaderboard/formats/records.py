"""Tables for programs: one record a cell, unrounded, as JSON or CSV."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict

from ..tables import Table

LEADERBOARD_FORMAT = 1

_ROW_FIELDS = "track", "transductive", "rank"
_CELL_FIELDS = "value", "margin", "margin_episodes", "covers", "seeds", "status", "bold"
_SETTING_FIELDS = "suite", "suite_version", "budget", "split", "ways", "shots", "partial", "data_fingerprint"


def _records(table: Table) -> list[dict]:
    return [
        {"method": row.label, "column": column.title}
        | {name: getattr(cell, name) for name in _CELL_FIELDS}
        | {name: getattr(row, name) for name in _ROW_FIELDS}
        | {name: column.facts.get(name) for name in _SETTING_FIELDS}
        for row in table.ordered_rows
        for column, cell in zip(table.columns, row.cells, strict=True)
        if cell
    ]


def to_json(tables: Sequence[Table]) -> str:
    described = [
        {
            "view": table.view,
            "title": table.title,
            "notes": table.legend,
            "correlation": table.correlation and asdict(table.correlation),
            "cells": _records(table),
        }
        for table in tables
    ]
    return json.dumps({"format": LEADERBOARD_FORMAT, "tables": described}, indent=1) + "\n"


def to_csv(tables: Sequence[Table]) -> str:
    text = io.StringIO()
    fields = ["view", "table", "method", "column", *_CELL_FIELDS, *_ROW_FIELDS, *_SETTING_FIELDS, "format"]
    writer = csv.DictWriter(text, fields, lineterminator="\n")
    writer.writeheader()
    for table in tables:
        for record in _records(table):
            record |= {"view": table.view, "table": table.title, "format": LEADERBOARD_FORMAT}
            writer.writerow({name: _inert(value) for name, value in record.items()})
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula; a leading quote stops it."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
