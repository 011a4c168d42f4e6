"""A Sphinx extension that fits the downloadable chapters for Colab, where no other file lies beside them.

Their set-up cell gets the repository's address. Their relative links lead to the published site, or
become plain words if nobody knows where that is.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nbformat
from sphinx.application import Sphinx

from . import repository

_RELATIVE = r"(?P<target>[\w./-]+\.\w+(?:#[\w.-]+)?|#[\w.-]+)"
# Code is matched only to be passed over.
_MARKDOWN_LINK = re.compile(rf"(`+).*?\1|(?<!!)\[(?P<words>(?:[^][]|\[[^][]*\])*)\]\({_RELATIVE}\)", re.DOTALL)
_HTML_LINK = re.compile(rf'<a\b[^>]*\bhref="{_RELATIVE}"[^>]*>(?P<words>.*?)</a>', re.DOTALL)
_LINKS = {
    "text/markdown": (_MARKDOWN_LINK, "[{words}]({url})"),
    "text/html": (_HTML_LINK, '<a href="{url}">{words}</a>'),
}


def _relinked(text: str, kind: str, locate: Callable[[str], str]) -> str:
    pattern, form = _LINKS[kind]

    def rewrite(link: re.Match[str]) -> str:
        if not link["target"]:
            return link[0]
        url = locate(link["target"])
        return form.format(words=link["words"], url=url) if url else link["words"]

    return pattern.sub(rewrite, text)


def _published(app: Sphinx, chapter: str, target: str) -> str:
    """The address of the page that a chapter's link leads to, or nothing."""
    site = app.config.html_baseurl.rstrip("/") or repository.pages_address()
    file, _, slug = target.partition("#")
    page = posixpath.splitext(posixpath.normpath(f"{chapter}/../{file}"))[0] if file else chapter
    if not site or page not in app.env.found_docs:
        return ""
    headings = app.env.metadata[page].get("myst_slugs", {})  # Markdown and Sphinx spell some anchors differently
    anchor = headings[slug][1] if slug in headings else slug
    return f"{site}/{page}.html#{anchor}".removesuffix("#")


def _write_copies(app: Sphinx, error: Exception | None) -> None:
    copies = Path(app.outdir, "_sources")
    for copy in () if error else copies.rglob("*.ipynb"):
        name = copy.relative_to(copies)
        if (chapter := name.with_suffix("").as_posix()) not in app.env.found_docs:  # left by an earlier build
            continue
        notebook, locate = nbformat.read(Path(app.srcdir, name), 4), partial(_published, app, chapter)
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = _relinked(cell.source, "text/markdown", locate)
            else:
                cell.source = cell.source.replace('repository = ""  #', f'repository = "{repository.address()}"  #')
            for data in (output.get("data", {}) for output in cell.get("outputs", ())):
                data.update({kind: _relinked(data[kind], kind, locate) for kind in _LINKS if kind in data})
        nbformat.write(notebook, copy)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("build-finished", _write_copies)
    return {"parallel_read_safe": True}
