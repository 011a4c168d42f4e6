"""A Sphinx extension that indexes what a reader sees, under the words that a reader types."""

from __future__ import annotations

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.builders.html import StandaloneHTMLBuilder

# A page that has one of the book's spellings is found by the other too.
_SPELLINGS = {"β": "beta", "defence": "defense", "re-run": "rerun", "summarisation": "summarization"}
# Words that are on many pages, and the page that comes first for them.
_FIRST_FOR = {
    "notebooks/07_three_threat_models": ("transfer attack", "transfer attacks", "ASR_S", "ASR_Q", "ASR_D", "Table IV"),
    "notebooks/13_choosing_m_and_beta": ("beta", "β"),
    "book/defence": ("defence", "defense"),
    "book/running": ("rerun", "re-run", "install", "colab", "cuda", "gpu"),
    "book/deploying": ("export", "onnx", "deploy"),
}


class Builder(StandaloneHTMLBuilder):
    """Sphinx has no event for what it indexes, so its builder is handed an edited copy of each page."""

    def index_page(self, pagename: str, doctree: nodes.document, title: str) -> None:
        page = doctree.deepcopy()
        for fold in list(page.findall(lambda node: node.tagname == "HideCodeCellNode")):
            fold.parent.remove(fold)
        for html in page.findall(nodes.raw):  # Sphinx drops tags, which would join a table's cells into one word
            html[:] = [nodes.Text(html.astext().replace("<", " <"))]
        text = page.astext().lower()
        page += nodes.Text(" ".join(other for ours, other in _SPELLINGS.items() if ours in text))
        page += addnodes.index(entries=[("single", word, "", "main", None) for word in _FIRST_FOR.get(pagename, ())])
        super().index_page(pagename, page, title)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_builder(Builder, override=True)
    return {"parallel_read_safe": True}
