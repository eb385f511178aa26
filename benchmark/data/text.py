"""Reading text in the encodings that editors and spreadsheets save."""

import codecs
import re

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode(content: bytes) -> str:
    """Text with plain line feeds and no byte-order mark."""
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), "utf-8-sig")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    return re.sub(r"\r+\n?", "\n", text).rstrip("\x1a")


def numbered_lines(content: bytes) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    lines = enumerate(decode(content).split("\n"), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]
