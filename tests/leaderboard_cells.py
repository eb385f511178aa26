"""Reading the leaderboard's JSON."""

import json

from helpers import run_cli


def tables(*arguments, view="accuracy"):
    """By title, each table's cells by method and column."""
    code, out, err = run_cli("leaderboard", "--format", "json", "--view", view, *arguments)
    assert code == 0, err
    return {
        table["title"]: {(cell["method"], cell["column"]): cell for cell in table["cells"]}
        for table in json.loads(out)["tables"]
    }


def only_table(*arguments, **view):
    (cells,) = tables(*arguments, **view).values()
    return cells


def seeds_by_row(*arguments):
    return {method: cell["seeds"] for (method, _), cell in only_table(*arguments).items()}
