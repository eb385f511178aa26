"""Tables for programs: one record a cell, unrounded, as JSON or CSV."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict

from fewdiv.files import inert_cell

from ..views.tables import Cell, Column, Row, Table

LEADERBOARD_FORMAT = 1

_ROW_FIELDS = "track", "transductive", "rank"
_CELL_FIELDS = "value", "margin", "margin_episodes", "covers", "seeds", "status", "bold"
_SETTING_FIELDS = "suite", "suite_version", "budget", "split", "ways", "shots", "partial", "data_fingerprint"
_CSV_COLUMNS = (
    *(
        "view",
        "table",
        "method",
        "column",
        *_CELL_FIELDS,
        *_ROW_FIELDS,
        *_SETTING_FIELDS,
        "format",
        "revision",
    ),
    *("fitted_elsewhere", "factors", "margin_shown", "uncertain", "unanswered_percent", "low", "high"),
)
# All that the paper's numbers share with the measured ones of their column.
_REPORTED_FACTS = "suite", "split", "ways", "shots"


def _records(table: Table) -> list[dict]:
    records = []
    for row in table.ordered_rows:
        for column, cell in zip(table.columns, row.cells, strict=True):
            if cell:
                records.append(_record(row, column, cell))
    return records


def _record(row: Row, column: Column, cell: Cell) -> dict:
    record: dict[str, object] = {"method": row.label, "column": column.title}
    record |= {name: getattr(cell, name) for name in _CELL_FIELDS}
    record |= {name: getattr(row, name) for name in _ROW_FIELDS}
    record["transductive"] = row.transductive or column.transductive
    facts = column.facts
    if row.track == "reported":
        facts = {name: facts.get(name) for name in _REPORTED_FACTS}
    record |= {name: facts.get(name) for name in _SETTING_FIELDS}
    factors = ", ".join(name for name, _ in facts.get("factors", ()))
    record |= {"revision": row.revision, "fitted_elsewhere": row.fitted_elsewhere, "factors": factors or None}
    record |= {"margin_shown": cell.margin_shown, "uncertain": cell.uncertain}
    record["unanswered_percent"] = cell.unanswered
    record["low"], record["high"] = cell.ends or (None, None)
    return record


def to_json(tables: Sequence[Table]) -> str:
    described = [
        {
            "view": table.view,
            "title": table.title,
            "notes": table.legend(),
            "correlation": asdict(table.correlation) if table.correlation else None,
            "cells": _records(table),
        }
        for table in tables
    ]
    return json.dumps({"format": LEADERBOARD_FORMAT, "tables": described}, indent=1) + "\n"


def to_csv(tables: Sequence[Table]) -> str:
    lines = []
    for table in tables:
        for record in _records(table):
            # A title of measured numbers names their budget and data.
            is_guest = record["track"] == "reported" and table.suites
            title = f"Reported. {table.suites}" if is_guest else table.title
            lines.append({"view": table.view, "table": title, **record, "format": LEADERBOARD_FORMAT})
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: inert_cell(value) for name, value in line.items()} for line in lines)
    return text.getvalue()
