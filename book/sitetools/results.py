"""A Sphinx extension that writes results into a page, in place of a comment such as ``<!-- results: findings -->``."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import yaml
from sphinx.application import Sphinx

from . import claims
from .claims import Row

VERDICTS = ("reproduced", "partly", "inconclusive", "not reproduced", "other setting")
UNMEASURED = "not yet measured"
_PLACE = re.compile(r"<!-- results: (\w+) -->")


class Results:
    """Each public method is a part of a page, as Markdown."""

    def __init__(self, root: Path) -> None:
        self._root, self._rows = root, claims.with_chapters(root)
        self._paper = yaml.safe_load((root / "book" / "paper.yml").read_text(encoding="utf-8"))

    def origin(self) -> str:
        """A warning, if the figures are not the published ones."""
        runs = [each["metadata"].get("dynattn") for each in claims.notebooks(self._root / "notebooks").values()]
        settings = {f"the `{run['profile']}` profile" for run in runs if run and run["profile"] != "book"}
        settings |= {f"another `{name}`" for run in runs if run for name in run["changed"]}
        return f"```{{warning}}\nThis book is a re-run, with {', '.join(sorted(settings))}.\n```" if settings else ""

    def findings(self) -> str:
        """The verdicts under each of the front page's questions. A claim counts once, for the narrowest that fits."""
        questions, left, tallies = self._paper["questions"], self._rows, {}
        for each in sorted(questions, key=lambda each: "where" not in each):
            fitting = [
                row for row in left if row["ref"] in each["refs"] and each.get("where", {}).items() <= row.items()
            ]
            left = [row for row in left if row not in fitting]
            tallies[each["statement"]] = _tally(fitting)
        lines = [(each["statement"], tallies[each["statement"]]) for each in questions]
        return _table(("The paper says", "Our verdicts on its claims"), lines, "findings")

    def headlines(self) -> str:
        lines = [(statement, self._status(ref)) for ref, statement in self._paper["headlines"].items()]
        return _table(("The paper says", "Here"), lines, "headlines")

    def overview(self) -> str:
        lines = [(_text(ref), subject, self._status(ref)) for ref, subject in self._items()]
        return _table(("Paper", "Subject", "Here"), lines, "overview")

    def details(self) -> str:
        """A section for each table or figure that has rows."""
        sections = []
        for ref, subject in [*self._paper["headlines"].items(), *self._items()]:
            if rows := self._of(ref):
                chapters = dict.fromkeys(f"[](../notebooks/{row['chapter']}.ipynb)" for row in rows if row["chapter"])
                sections += [
                    f"({_label(ref)})=\n### {_text(ref)}",
                    f"{subject}. From {' and '.join(chapters)}." if chapters else subject,
                    _table(("Claim", "The paper's", "Ours", "Verdict"), [_claim(row) for row in rows], "claims"),
                ]
        return "\n\n".join(sections)

    def _items(self) -> list[tuple[str, str]]:
        known = self._paper["items"] | self._paper["headlines"]
        others = dict.fromkeys(row["ref"] for row in self._rows if row["ref"] not in known)
        return [*self._paper["items"].items(), *((ref, "Other claims") for ref in others)]

    def _of(self, ref: str) -> list[Row]:
        return [row for row in self._rows if row["ref"] == ref]

    def _status(self, ref: str) -> str:
        if rows := self._of(ref):
            return f"[{_tally(rows)}](#{_label(ref)})"
        return self._paper["without_verdicts"].get(ref) or _badge(UNMEASURED)


def _claim(row: Row) -> tuple[str, ...]:
    claim, ours = _text(row["claim"]), _number(row["ours"])
    if row["ours"]:
        interval = f"{_number(row['low'])} to {_number(row['high'])}" if row["low"] else "no interval"
        ours += f"<br><small>{interval}<br>n={float(row['n']):.0f}</small>"
    link = f"[{claim}](../notebooks/{row['chapter']}.ipynb)" if row["chapter"] else f"[{claim}](speed.md)"
    return link, _number(row["paper"]) if row["paper"] else "a direction alone", ours, _badge(row["verdict"])


def _number(text: str) -> str:
    return f"{float(text):.{1 if abs(float(text)) >= 10 else 3}f}".replace("-", "−") if text else "no data"


def _tally(rows: Sequence[Row]) -> str:
    counts = Counter(row["verdict"] for row in rows)
    return " ".join(_badge(each, counts[each]) for each in sorted(counts, key=VERDICTS.index)) or _badge(UNMEASURED)


def _badge(verdict: str, count: int = 0) -> str:
    return f'<span class="verdict {verdict.replace(" ", "-")}">{f"{count} " if count else ""}{verdict}</span>'


def _label(ref: str) -> str:
    return "claims-" + re.sub(r"\W+", "-", ref.lower()).strip("-")


def _text(text: str) -> str:
    """Text that Markdown will leave as it is."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text)


def _table(header: Sequence[str], lines: Sequence[Sequence[str]], kind: str) -> str:
    body = "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))
    return f"```{{table}}\n:class: results {kind}\n\n{body}\n```"


def _fill(app: Sphinx, _name: str, source: list[str]) -> None:
    if _PLACE.search(source[0]):
        app.env.note_reread()
        results = Results(Path(app.srcdir))
        source[0] = _PLACE.sub(lambda place: getattr(results, place[1])(), source[0])


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", _fill)
    return {"parallel_read_safe": True}
