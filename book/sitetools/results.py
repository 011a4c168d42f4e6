"""A Sphinx extension that writes results into a page, in place of a comment such as ``<!-- results: overview -->``."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import yaml
from bs4 import BeautifulSoup
from sphinx.application import Sphinx

from . import claims
from .claims import Row

_PLACE = re.compile(r"<!-- results: (\w+)(.*?) -->")
_HOLDING = {"reproduced", "partly"}


class Results:
    """Each public method is a part of a page, as Markdown."""

    def __init__(self, root: Path) -> None:
        self._rows, self._chapters = claims.with_chapters(root), claims.notebooks(root / "notebooks")
        self._paper = yaml.safe_load((root / "book" / "paper.yml").read_text(encoding="utf-8"))
        # A chapter's table of claims has the order of its file, and an anchor on each row.
        counts: Counter[str] = Counter()
        for row in self._rows:
            counts[row["chapter"]] += 1
            row["anchor"] = f"claim-{counts[row['chapter']]}"

    def origin(self) -> str:
        """A warning, if the figures are not the published ones."""
        runs = [each["metadata"].get("dynattn") for each in self._chapters.values()]
        settings = {f"the `{run['profile']}` profile" for run in runs if run and run["profile"] != "book"}
        settings |= {f"another `{name}`" for run in runs if run for name in run["changed"]}
        return f"```{{warning}}\nThis book is a re-run, with {', '.join(sorted(settings))}.\n```" if settings else ""

    def output(self, topic: str, anchor: str) -> str:
        """The figure or table that a chapter shows at an anchor."""
        (chapter,) = (name for name in self._chapters if name.split("_", 1)[1] == topic)
        for page in self._pages(chapter, anchor):
            place = BeautifulSoup(page, "html.parser").find(id=anchor)
            if place and (figure := place.find_parent("figure") or place.find("figure")):
                return _raw(str(figure))
        raise ValueError(f"{chapter} shows nothing at #{anchor}")

    def headlines(self) -> str:
        return _summary([self._line(ref, subject) for ref, subject in self._paper["headlines"].items()])

    def overview(self) -> str:
        known = self._paper["items"] | self._paper["headlines"]
        others = {row["ref"]: "Other claims" for row in self._rows if row["ref"] not in known}
        return _summary([self._line(ref, subject) for ref, subject in (self._paper["items"] | others).items()])

    def details(self) -> str:
        """A fold for each table, figure or headline that has claims."""
        folds = []
        for ref in dict.fromkeys([*self._paper["headlines"], *self._paper["items"], *(x["ref"] for x in self._rows)]):
            if rows := self._of(ref):
                lines = [(self._claim(row) + _why(row), _badge(row["verdict"]), *_values(row)) for row in rows]
                table = _table(("claim", "verdict", "the paper’s", "ours"), lines, "claims")
                folds.append(f'<details id="claims-{_anchor(ref)}"><summary>{escape(ref)}</summary>{table}</details>')
        return _raw("".join(folds))

    def _line(self, ref: str, subject: str) -> tuple[str, ...]:
        about = f"<b>{escape(subject)}</b>"
        rows = self._of(ref)
        if not rows:
            for chapter in self._chapters:
                if any(self._pages(chapter, _anchor(ref))):
                    return f"{self._link(ref, chapter, _anchor(ref))}<br>{_badge('redrawn')}", about, "", ""
            return f"{escape(ref)}<br>{_badge('not measured')}", about, "", ""

        first = rows[0]
        name = self._link(ref, first["chapter"], _anchor(ref), first["anchor"], "claims")
        name += f"<br>{_badge(verdict(rows))}"
        if len(rows) > 1:
            held = sum(row["verdict"] == "reproduced" for row in rows)
            name += f'<br><small><a href="#claims-{_anchor(ref)}">{held} of {len(rows)} reproduced</a></small>'
        about += f"<br>{self._claim(first)}"
        if first["verdict"] != verdict(rows):
            about += f" {_badge(first['verdict'])}"
        return name, about + _why(first), *_values(first)

    def _of(self, ref: str) -> list[Row]:
        return [row for row in self._rows if row["ref"] == ref]

    def _claim(self, row: Row) -> str:
        return self._link(row["claim"], row["chapter"], row["anchor"], "claims")

    def _link(self, words: str, chapter: str, *anchors: str) -> str:
        """A link to the first of the anchors that the chapter has. A benchmark's claim has no chapter."""
        address = "speed.html#the-defence"
        if chapter:
            found = (each for each in anchors if any(self._pages(chapter, each)))
            address = f"../notebooks/{chapter}.html#{next(found, '')}"
        return f'<a href="{address}">{escape(words)}</a>'

    def _pages(self, chapter: str, anchor: str) -> Iterator[str]:
        outputs = (each for cell in self._chapters[chapter]["cells"] for each in cell.get("outputs", ()))
        pages = ("".join(each.get("data", {}).get("text/html", "")) for each in outputs)
        return (page for page in pages if f'id="{anchor}"' in page)


def verdict(rows: Sequence[Row]) -> str:
    """Of several claims together. It is never kinder than they are."""
    found = {row["verdict"] for row in rows}
    if len(found) == 1:
        return found.pop()
    return "partly" if found & _HOLDING else "not reproduced" if "not reproduced" in found else "inconclusive"


def _values(row: Row) -> tuple[str, str]:
    def number(name: str) -> str:
        value, unit = float(row[name]), row["unit"]
        if unit in ("%", "points"):
            sign = "+" if unit == "points" else ""
            return f"{100 * value:{sign}.1f}".replace("-", "−")
        return f"{value:.{0 if unit == 'queries' else 3}f}".replace("-", "−")

    unit = {"%": "%", "": ""}.get(row["unit"], f" {escape(row['unit'])}")
    theirs = number("paper") + unit if row["paper"] else "a direction alone"
    if not row["ours"]:
        return theirs, "no data"
    interval = f"{number('low')} to {number('high')}" if row["low"] else "no interval"
    return theirs, f"{number('ours')}{unit}<br><small>{interval}<br>n={float(row['n']):.0f}</small>"


def _why(row: Row) -> str:
    return f"<br><small>But {escape(row['reason'])}.</small>" if row["reason"] else ""


def _badge(verdict: str) -> str:
    return f'<span class="verdict {escape(verdict.replace(" ", "-"))}">{escape(verdict)}</span>'


def _anchor(ref: str) -> str:
    return re.sub(r"\W+", "-", ref.lower()).strip("-")


def _summary(lines: Sequence[Sequence[str]]) -> str:
    return _raw(_table(("verdict", "subject, and its first claim", "the paper’s", "ours"), lines, "overview"))


def _table(header: Sequence[str], lines: Sequence[Sequence[str]], kind: str) -> str:
    head = "".join(f"<th>{name}</th>" for name in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in line)}</tr>" for line in lines)
    table = f'<table class="table results {kind}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="scrolls mathjax_ignore">{table}</div>'


def _raw(html: str) -> str:
    return f"```{{raw}} html\n{' '.join(html.splitlines())}\n```"


def _fill(app: Sphinx, _name: str, source: list[str]) -> None:
    if _PLACE.search(source[0]):
        app.env.note_reread()
        results = Results(Path(app.srcdir))
        source[0] = _PLACE.sub(lambda place: getattr(results, place[1])(*place[2].split()), source[0])


def _write_csv(app: Sphinx, error: Exception | None) -> None:
    """The scorecard's download holds this build's claims, which a re-run changes."""
    if not error and (rows := claims.with_chapters(Path(app.srcdir))):
        with Path(app.outdir, "book", "scorecard.csv").open("w", encoding="utf-8-sig", newline="") as stream:
            writer = csv.DictWriter(stream, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", _fill)
    app.connect("build-finished", _write_csv)
    return {"parallel_read_safe": True}
