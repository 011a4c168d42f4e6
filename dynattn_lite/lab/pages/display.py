"""Sentences, tables and marked-up texts for a page. Every text is escaped."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import HTML, Markdown, display

from ..metrics import Estimate

_MARK = "background:#f6c26b;color:#000;border-radius:3px;padding:0 2px"


class Markup(str):
    """HTML that this module has escaped already."""


def say(sentence: str) -> None:
    """Show prose that was built from results. It is Markdown, so put no corpus text in it."""
    display(Markdown(sentence))


def sentences(items: Sequence[str], folded_under: str = "") -> None:
    """Show a list of sentences that may quote a user's data."""
    listed = "".join(f"<li>{escape(item)}</li>" for item in items)
    _show(f'<ul class="tex2jax_ignore mathjax_ignore">{listed}</ul>', folded_under)


def table(frame: pd.DataFrame, *, paper: pd.DataFrame | None = None, folded_under: str = "") -> None:
    """Show a table, with each estimate's 95% interval, its n and any value of the paper's under its value."""
    if paper is not None:
        frame = frame.astype(object)
        for (row, column), value in np.ndenumerate(paper.reindex_like(frame).to_numpy()):
            if pd.notna(value) and isinstance(ours := frame.iat[row, column], Estimate):
                figure = replace(ours, value=value, n=1).short.replace("100.0%", "100%")  # keeps a column narrow
                theirs = f"<br><small><i>paper: {figure}</i></small>"
                frame.iat[row, column] = Markup(f'<span style="white-space:nowrap">{_cell(ours)}{theirs}</span>')
    # Colab's pandas 2.2 cannot format the names of axes.
    rows, columns = ([name and _plain(name) for name in axis.names] for axis in frame.axes)
    styled = frame.rename_axis(index=rows, columns=columns).style.format(_cell)
    styled = styled.format_index(_plain, axis=0).format_index(_plain, axis=1)
    cells: Any = [{"selector": "th, td", "props": "text-align:left; vertical-align:top; padding:3px 9px"}]
    html = styled.set_uuid("results").set_table_styles(cells).to_html()
    html = re.sub(r' (id="T_results_[^"]*"|class="[^"]*") ?', " ", html)
    # The class keeps MathJax from reading a text's dollar signs as mathematics.
    _show(f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{html}</div>', folded_under)


def changes(before: str, after: str) -> Markup:
    """The new text, with each changed word marked and the old one struck out before it."""
    old, new = (re.findall(r"\s+|[^\s.,:;!?()\"]+|.", text) for text in (before, after))
    parts = []
    for kind, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        was, now = escape("".join(old[a:b])), escape("".join(new[c:d]))
        parts.append(
            now if kind == "equal" else f'<del style="opacity:.6">{was}</del> <mark style="{_MARK}">{now}</mark>'
        )
    return Markup("".join(parts))


def tokens(rows: Mapping[str, Sequence[bool]], pieces: Sequence[str]) -> None:
    """Show a text's tokens once for each row, with that row's chosen ones marked."""

    def marked(chosen: Sequence[bool]) -> Markup:
        pairs = zip(map(escape, pieces), chosen, strict=True)
        return Markup(" ".join(f'<mark style="{_MARK}">{piece}</mark>' if on else piece for piece, on in pairs))

    table(pd.DataFrame({"tokens": pd.Series({name: marked(chosen) for name, chosen in rows.items()}, dtype=object)}))


class _Html(HTML):
    def __repr__(self) -> str:
        return "(a table)"


def _show(html: str, folded_under: str) -> None:
    display(_Html(f"<details><summary>{escape(folded_under)}</summary>{html}</details>" if folded_under else html))


def _plain(value: Any) -> str:
    return escape(str(value))


def _cell(value: Any) -> str:
    if isinstance(value, Markup):
        return value
    if isinstance(value, Estimate):
        detail = f"{value.interval}<br>n={value.n}"
        small = f'<br><small style="opacity:.7;white-space:nowrap">{detail}</small>' if value.n else ""
        return f'<span style="white-space:nowrap">{value.short}</span>{small}'
    return "" if pd.isna(value) else _plain(value)
