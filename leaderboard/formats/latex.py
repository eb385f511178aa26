"""Tables in LaTeX with booktabs. The output is ASCII, and needs no font or input encoding."""

import unicodedata
from collections.abc import Sequence
from functools import cache

from ..views.tables import NO_TRACK, TRACKS, Cell, Row, Span, Table, file_names, heading_lines

# \@nodocument is \relax only inside a document, so the file compiles by itself and also under \input.
DOCUMENT_OPENING = r"""% Written by fewdiv.
% Compile this file, or \input it into a document that loads booktabs and graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\fewdivbegin{}\def\fewdivend{}
\else
  \def\fewdivbegin{\documentclass{article}\usepackage[margin=2cm]{geometry}\usepackage{booktabs,graphicx}
    \extrafloats{1000}\begin{document}\null}
  \def\fewdivend{\end{document}}
\fi
\fewdivbegin

"""
DOCUMENT_CLOSING = "\n\\fewdivend\n"

_SPECIAL = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "°": r"$^\circ$",
    "–": r"\textendash{}",
}
_LETTERS = dict(zip("øØłŁıßæÆœŒ", ["o", "O", "l", "L", "i", "ss", "ae", "AE", "oe", "OE"], strict=True))
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u.\"rHvdc", strict=True))


def escape(text: str) -> str:
    """Make text safe in LaTeX. A letter that pdflatex's default fonts lack becomes its code point."""
    return "".join(map(_letter, unicodedata.normalize("NFC", text))).replace("--", "-{}-{}")


@cache
def _letter(letter: str) -> str:
    if letter in _SPECIAL:
        return _SPECIAL[letter]
    if letter in _LETTERS:
        return f"\\{_LETTERS[letter]}{{}}"
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if not (base.isascii() and base.isprintable()) or any(accent not in _ACCENTS for accent in accents):
        return f"{{[}}U+{ord(letter):04X}{{]}}"
    for accent in accents:
        base = f"\\{_ACCENTS[accent]}{{{base}}}"
    return base


def to_latex(tables: Sequence[Table]) -> str:
    return DOCUMENT_OPENING + "\n".join(map(_table, tables, file_names(tables))) + DOCUMENT_CLOSING


def _table(table: Table, label: str) -> str:
    parts = [table_opening(table, label)]
    for track, rows in table.sections.items():
        parts += [track_opening(table, track), *(row_line(table, row) for row in rows)]
    return "".join(parts) + table_closing(" ".join(table.legend()))


def table_opening(table: Table, label: str) -> str:
    alignments = "".join(table.line("r", "l", ["c"] * len(table.columns), "c"))
    return _lines(
        r"\begin{table}[!htbp]",
        r"\centering",
        rf"\caption{{{escape(table.title)}.}}",
        rf"\label{{tab:{label}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        *_head(table),
    )


def track_opening(table: Table, track: str) -> str:
    if track == NO_TRACK:
        return _lines(r"\midrule")
    return _lines(r"\midrule", rf"\multicolumn{{{len(table.headers)}}}{{l}}{{\textit{{{TRACKS[track]}}}}} \\")


def row_line(table: Table, row: Row) -> str:
    name = escape(table.title_of(row) + row.marks)
    cells = [_cell(cell) for cell in row.cells]
    return _lines(_line(table.line(row.rank, name, cells, escape(row.seeds))))


def table_closing(legend: str) -> str:
    note = rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {escape(legend)}}}"
    return _lines(r"\bottomrule", r"\end{tabular}}", note, r"\end{table}")


def _lines(*lines: str) -> str:
    return "\n".join(lines) + "\n"


def _head(table: Table) -> list[str]:
    *upper_lines, last_line = heading_lines(table.columns)
    lines = []
    for spans in upper_lines:
        headings = [rf"\multicolumn{{{len(span.columns)}}}{{c}}{{{escape(span.text)}}}" for span in spans]
        lines.append(_line(table.line("", "", headings, "")))
        lines.append(_rules_under(spans, first_column=3 if table.has_ranks else 2))
    headings = [escape(span.text) for span in last_line]
    return [*lines, _line(table.line("Rank", table.subject, headings, "Seeds"))]


def _rules_under(spans: list[Span], first_column: int) -> str:
    rules = ""
    for span in spans:
        last_column = first_column + len(span.columns) - 1
        if span.text:
            rules += rf"\cmidrule(lr){{{first_column}-{last_column}}}"
        first_column = last_column + 1
    return rules


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return "--"
    value = escape(cell.value_text)
    if cell.bold:
        value = rf"\textbf{{{value}}}"
    if small_print := cell.margin_text + cell.marks:
        return rf"{value}\,{{\scriptsize {escape(small_print)}}}"
    return value
