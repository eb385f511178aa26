"""Tables in LaTeX with booktabs. The output is ASCII, and needs no font or input encoding."""

import unicodedata
from collections.abc import Sequence

from ..tables import TRACKS, Cell, Table

# \@nodocument is \relax only inside a document, so the file compiles by itself and also under \input.
_OPENING = r"""% Written by fewdiv.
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
}
_LETTERS = dict(zip("øØłŁıßæÆœŒ", ["o", "O", "l", "L", "i", "ss", "ae", "AE", "oe", "OE"], strict=True))
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u.\"rHvdc", strict=True))


def escape(text: str) -> str:
    """A letter that pdflatex's default fonts lack is written as its code point."""
    return "".join(map(_letter, unicodedata.normalize("NFC", text))).replace("--", "-{}-{}")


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
    return "\n".join([_OPENING, *map(_table, tables), "\\fewdivend\n"])


def _table(table: Table) -> str:
    alignments = "".join(table.with_rank("r", ["l", "c" * len(table.columns)]))
    lines = [
        r"\begin{table}[!htbp]",
        r"\centering",
        rf"\caption{{{escape(table.title)}.}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        " & ".join(map(escape, table.headers)) + r" \\",
    ]
    for track, rows in table.sections.items():
        lines += [r"\midrule", rf"\multicolumn{{{len(table.headers)}}}{{l}}{{\textit{{{TRACKS[track]}}}}} \\"]
        for row in rows:
            line = table.with_rank(row.rank, [escape(row.label + row.marks), *map(_cell, row.cells)])
            lines.append(" & ".join(line) + r" \\")
    legend = rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {escape(' '.join(table.legend))}}}"
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", legend, r"\end{table}", ""])


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return "--"
    figure = rf"\textbf{{{escape(cell.figure)}}}" if cell.bold else escape(cell.figure)
    return rf"{figure} {{\scriptsize {escape(cell.remark)}}}" if cell.remark else figure
