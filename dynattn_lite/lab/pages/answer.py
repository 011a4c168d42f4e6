"""A chapter's two ends: the answer that opens it, and how to run it again."""

import re
import shlex
from collections.abc import Mapping
from html import escape
from typing import Any

import pandas as pd
from IPython.display import Markdown
from matplotlib.figure import Figure

from ..support import notebook
from . import display
from .tables import table


class Answer:
    """Keeps a place at the top of the page for what later cells find."""

    def __init__(self) -> None:
        waiting = Markdown("*The answer appears here once the cells below have run.*")
        self._places = [display.display(each, display_id=True) for each in (waiting, display.Html(""))]

    def give(self, in_short: str, figure: Figure | None, caption: str, ref: str) -> None:
        picture = display.figure_html(figure, caption, ref) if figure else ""
        shown = Markdown(f"**In short.** {in_short}"), display.Html(f'<div id="answer">{picture}</div>')
        for place, each in zip(self._places, shown, strict=True):
            if place:  # outside a notebook there is none
                place.update(each)
            else:
                display.display(each)


def how_to_rerun(topic: str, source: Any, example: Mapping[str, Any]) -> None:
    """The command with an `example` of other values, and every parameter with its default and its comment."""
    defaults = notebook.defaults(source)
    if unknown := example.keys() - defaults.keys():
        raise ValueError(f"{topic} has no parameter {unknown.pop()}")
    options = [part for name, value in example.items() for part in ("-p", name, str(value))]
    display.say(f"```bash\n{shlex.join(['dynattn', 'run', topic, *options])}\n```")
    (cell,) = notebook.tagged(source, "parameters")
    comments = dict(re.findall(r"^(\w+) = .*?  # (.*)$", cell.source, re.MULTILINE))
    rows = {
        name: {"its value": display.Markup(f"<code>{escape(repr(value))}</code>"), "meaning": comments.get(name, "")}
        for name, value in defaults.items()
    }
    caption = "In a notebook, set these in the cell of parameters at the top."
    table(pd.DataFrame(rows, dtype=object).T, caption, folded_under="The parameters")
