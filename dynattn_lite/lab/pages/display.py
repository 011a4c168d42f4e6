"""Sentences, figures and marked-up texts for a page. Every text is escaped."""

import base64
import io
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from html import escape

import matplotlib.pyplot as plt
from IPython.display import HTML, Markdown, display
from matplotlib.figure import Figure

_MARK = "background:#f6c26b;color:#000;border-radius:3px;padding:0 2px"
# These classes keep MathJax from reading a text's dollar signs as mathematics.
NO_MATHS = "tex2jax_ignore mathjax_ignore"
_PIXELS_PER_INCH = 115
_WORD = re.compile(r'\s*(?:[^\s.,:;!?()"]+|\S)')  # or a punctuation mark, with the space before it


class Markup(str):
    """HTML that has been escaped already. A notebook shows it as such."""

    def _repr_html_(self) -> str:
        return f'<p class="{NO_MATHS}">{self}</p>'


class Html(HTML):
    def __repr__(self) -> str:
        return "(HTML)"


class Place:
    """An empty output, which a later cell can fill."""

    def __init__(self) -> None:
        self._handle = display(Html(""), display_id=True)

    def fill(self, content: Markdown | Html) -> None:
        if self._handle:
            self._handle.update(content)
        else:  # outside a notebook there is nothing to go back to
            display(content)


def say(sentence: str) -> None:
    """Show a sentence. It is Markdown, so put no corpus text in it."""
    display(Markdown(sentence))


def sentences(items: Sequence[str], folded_under: str = "") -> None:
    """Show a list of sentences that may quote a user's data."""
    listed = "".join(f"<li>{escape(item)}</li>" for item in items)
    show_html(f'<ul class="{NO_MATHS}">{listed}</ul>', folded_under)


def show(figure: Figure, caption: str, *, ref: str = "", folded_under: str = "") -> None:
    """Show a figure as vector graphics. `ref` names the paper's table or figure that it answers to."""
    show_html(figure_html(figure, caption, ref), folded_under)


def figure_html(figure: Figure, caption: str, ref: str = "") -> str:
    with plt.rc_context({"svg.hashsalt": "dynattn"}):  # the same figure gives the same bytes
        figure.savefig(svg := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    plt.close(figure)
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
    image = f'<img src="{source}" alt="{escape(caption)}" width="{width}" style="max-width:100%">'
    return f'<figure class="result">{anchors(ref)}{image}<figcaption>{escape(caption)}</figcaption></figure>'


def anchor(ref: str) -> str:
    return re.sub(r"\W+", "-", ref.lower()).strip("-")


def anchors(refs: str) -> str:
    """Where links to the names in `refs`, which have semicolons between them, arrive."""
    return "".join(f'<span id="{anchor(ref)}"></span>' for ref in refs.split(";") if ref)


def show_html(html: str, folded_under: str = "") -> None:
    display(Html(f"<details><summary>{escape(folded_under)}</summary>{html}</details>" if folded_under else html))


def changes(before: str, after: str) -> Markup:
    """The new text, with each changed word marked and the old one struck out before it."""
    old, new = _WORD.findall(before), _WORD.findall(after)
    matcher = SequenceMatcher(None, list(map(str.strip, old)), list(map(str.strip, new)), autojunk=False)
    parts = []
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        was, now = old[old_start:old_end], new[new_start:new_end]
        if kind == "equal":
            parts.append(escape("".join(now)))
        elif len(was) == len(now):
            parts.extend(map(_marked, was, now))
        else:  # a typo has split a word, so the words do not pair
            parts.append(_marked("".join(was), "".join(now)))
    return Markup("".join(parts).strip())


def _marked(was: str, now: str) -> str:
    space = " " if (now or was)[0].isspace() else ""
    struck = f'<del style="opacity:.6">{escape(was.strip())}</del>'
    return f'{space}{struck} <mark style="{_MARK}">{escape(now.strip())}</mark>'


def quote(text: Markup, caption: str, ref: str = "") -> None:
    """Show one marked-up text, as a figure."""
    parts = f"{anchors(ref)}<p>{text}</p><figcaption>{escape(caption)}</figcaption>"
    show_html(f'<figure class="result sentence {NO_MATHS}">{parts}</figure>')
