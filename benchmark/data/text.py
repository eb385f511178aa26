"""Reading text in the encodings that editors and spreadsheets save."""

import re


def decode(content: bytes) -> tuple[str, str]:
    """The text, and the encoding that it was read in."""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return decoded.unicode_markup or "", decoded.original_encoding or "utf-8"


def split_lines(text: str) -> list[str]:
    """The lines, whichever system ended them. DOS programs also end the file with Ctrl-Z."""
    return re.split(r"\r+\n?|\n", text.rstrip("\x1a"))


def numbered_lines(content: bytes) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    text, _ = decode(content)
    lines = enumerate(split_lines(text), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]
