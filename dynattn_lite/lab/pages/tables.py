"""A frame of estimates as a table, in a reader's words."""

from collections.abc import Iterator
from dataclasses import replace
from html import escape
from typing import Any

import pandas as pd

from ..metrics import Estimate
from .display import NO_MATHS, Markup, anchors, show_html
from .wording import word

_LEFT = 'style="text-align:left;vertical-align:top"'  # notebooks align to the right


def table(
    frame: pd.DataFrame,
    caption: str = "",
    *,
    paper: pd.DataFrame | None = None,
    ref: str = "",
    folded_under: str = "",
    row_name: str = "",
) -> None:
    """Show a table, with each estimate's 95% interval, its n and any value of the paper's under its value.

    With several levels of rows, the first makes headings. `ref` names the paper's table that this one answers to.
    With a `row_name` such as ``claim``, a link to ``#claim-3`` arrives at the frame's third row.
    """
    header = f"<th {_LEFT}>{_label(frame.index.names[-1] or '')}</th>"
    for name in frame.columns:
        header += f'<th scope="col" {_LEFT}>{_label(name, between="<br>")}</th>'
    rows = "".join(_rows(frame, pd.DataFrame() if paper is None else paper, row_name))
    body = f"<table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>"
    title = f"<figcaption>{escape(caption)}</figcaption>" if caption else ""
    scrolling = f'<div class="scrolls" style="overflow-x:auto">{body}</div>'
    show_html(f'<figure class="result {NO_MATHS}">{anchors(ref)}{title}{scrolling}</figure>', folded_under)


def _rows(frame: pd.DataFrame, paper: pd.DataFrame, row_name: str) -> Iterator[str]:
    heading = None
    reported = paper.reindex(index=frame.index, columns=frame.columns).to_numpy()
    rows = zip(frame.index, frame.to_numpy(object), reported, strict=True)
    for number, (name, values, theirs) in enumerate(rows, 1):
        if isinstance(name, tuple):
            if name[0] != heading:
                yield f'<tr class="group"><th colspan="{len(values) + 1}" {_LEFT}><b>{_label(name[0])}</b></th></tr>'
            heading, name = name[0], name[1:]
        cells = "".join(f"<td {_LEFT}>{cell}</td>" for cell in map(_cell, values, theirs))
        opening = f'<tr id="{escape(row_name)}-{number}">' if row_name else "<tr>"
        yield f'{opening}<th scope="row" {_LEFT}>{_label(name)}</th>{cells}</tr>'


def _label(name: Any, between: str = ", ") -> str:
    parts = name if isinstance(name, tuple) else (name,)
    return between.join(escape(word(each)) for each in parts if each != "")


def _cell(value: Any, reported: float) -> str:
    if isinstance(value, Markup):
        return value
    if not isinstance(value, Estimate):
        return "" if pd.isna(value) else escape(str(value))
    lines = [value.short]
    if value.n:
        lines.append(f'<small style="opacity:.75">{value.interval}<br>n={value.n}</small>')
    if pd.notna(reported):
        lines.append(f"<small><i>paper: {replace(value, value=reported, n=1).short}</i></small>")
    return f'<span style="white-space:nowrap">{"<br>".join(lines)}</span>'
