"""Reading a label table from a file, whose format is told by its content."""

import codecs
import io
import re
from collections.abc import Sequence

from ...data.bad_files import explain_damage
from ...data.entries import SourceFile
from ...data.text import decode
from ...errors import InputError
from ...progress import note
from ..table import LabelTable, table_of
from .delimited import read_delimited
from .json_records import read_json
from .workbook import read_workbook

FORMATS = "CSV, TSV, Excel (.xlsx), JSON, JSON Lines or Parquet"
_JSON_START = re.compile(r'\s*(\[\s*)?[{\[]\s*"')


def read_table(file: SourceFile, expected: Sequence[str], encoding: str | None = None) -> LabelTable:
    """The table in `file`. The column names `expected` help to find its header."""
    content = file.read()
    source = str(file)
    if content.startswith(b"PAR1"):
        return _read_parquet(content, source)
    if content.startswith(b"PK\x03\x04"):
        return read_workbook(content, source, expected)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{source} is an old or protected workbook. Save the labels as .xlsx or CSV.")
    text = _text(content, source, encoding)
    if source.lower().endswith((".json", ".jsonl", ".ndjson")) or _JSON_START.match(text):
        return read_json(text, source, expected)
    return read_delimited(text, source, expected)


def _read_parquet(content: bytes, source: str) -> LabelTable:
    import pandas as pd

    with explain_damage(source, ValueError, OSError):
        frame = pd.read_parquet(io.BytesIO(content))
    return table_of(frame, source)


def _text(content: bytes, source: str, asked: str | None) -> str:
    text, used = decode(content, asked)
    if asked and _codec(used) != _codec(asked):
        raise InputError(f"{source} is not {asked} text. Give another --encoding, or save it as UTF-8.")
    if "\0" in text.strip("\0"):
        line = text.partition("\0")[0].count("\n") + 1
        raise InputError(
            f"Line {line:,} of {source} holds a NUL character. Delete it, unless the file needs --encoding "
            f"(such as utf-16-le) or is no label table, which are {FORMATS}."
        )
    if not asked and used != "utf-8":
        note(
            f"{source} is not UTF-8, and was read as {used}. If its labels look wrong, give its --encoding, "
            "such as cp1251, gbk or shift_jis."
        )
    return text


def _codec(encoding: str) -> str:
    """The one name that Python has for `latin1`, `ISO-8859-1` and the like."""
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise InputError(
            f"Unknown encoding {encoding!r}. Give --encoding a name such as utf-8, cp1251, gbk or shift_jis."
        ) from None
