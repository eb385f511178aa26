"""What several test files share."""

import contextlib
import io
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from fewdiv.cli.main import main

REPOSITORY = Path(__file__).parent.parent
# Real data, for those who keep it beside the checkout.
SHARED_DATA = REPOSITORY.parent / "shared" / "data"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def run_cli(*arguments):
    """Run `fewdiv` in this process, which spares each test the import of torch."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["fewdiv", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return Outcome(code, out.getvalue(), err.getvalue())
