"""A table of estimates as a LaTeX tabular that needs no package."""

import unicodedata

import pandas as pd

from ..metrics import Estimate

# The paper's columns, in the order of its Tables IV and VI.
HEADINGS = {
    "ACC": "ACC",
    "ASR_Q": r"ASR$_Q$",
    "Query": "Query",
    "ASR_D": r"ASR$_D$",
    "ASR_S": r"ASR$_S$",
    "σ_ADV": r"$\sigma_{ADV}$",
    "σ_CLEAN": r"$\sigma_{CLEAN}$",
    "ASR_M": r"ASR$_M$",
    "Words changed": r"\shortstack{Words\\changed}",
}
_ESCAPES = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: f"${mark}$" for mark in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "[": "{[}",  # after a row's end, a bracket or a star would be read as its option
    "*": "{*}",
    "−": "$-$",
    "–": "--",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "λ": r"$\lambda$",  # Unicode spells its name without the b
}
_GREEK = "αβγδεζηθικμνξπρστυφχψω"


def escape(text: object) -> str:
    """Text that LaTeX prints as it is. Small Greek letters become maths, and other scripts are left for XeLaTeX."""
    pieces = []
    for character in " ".join(str(text).split()):
        if character in _GREEK:
            letter = unicodedata.name(character).split()[-1].lower()
            pieces.append(f"$\\{letter}$")
        else:
            pieces.append(_ESCAPES.get(character, character))
    return "".join(pieces)


def tabular(table: pd.DataFrame, intervals: bool) -> str:
    """`table` has a column for each measure, and labels in its index."""
    measures = [name for name in HEADINGS if name in table]
    measures += [name for name in table if name not in HEADINGS]
    headings = [escape(str(name).capitalize()) for name in table.index.names]
    headings += [HEADINGS.get(name, escape(name)) for name in measures]

    columns = "l" * table.index.nlevels + "c" * len(measures)
    lines = [f"\\begin{{tabular}}{{{columns}}}", r"\hline", _row(headings), r"\hline"]
    for labels, estimates in table[measures].iterrows():
        cells = [*map(escape, labels), *(_cell(each, intervals) for each in estimates)]
        lines.append(_row(cells))
    lines += [r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(estimate: object, intervals: bool) -> str:
    if not isinstance(estimate, Estimate) or not estimate.n:
        return "--"
    value = escape(estimate.short)
    if not intervals:
        return value
    stack = rf"{value}\\[-5pt]\tiny {escape(estimate.interval)}\\[-6pt]\tiny n={estimate.n}"
    return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{stack}\end{{tabular}}"
