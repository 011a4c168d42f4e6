"""A Sphinx extension that gives the playground its scripts, its stored examples and, if it was built, its model.

`files` builds the model, and `examples` records the stored examples. The page's own code is in static/playground.
"""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sphinx.application import Sphinx

PAGE = "book/playground"
STATIC = Path("book/static/playground")
EXAMPLES = STATIC / "examples.json"
BUILT = Path("build/playground")  # DYNATTN_PLAYGROUND names it for a site that is built from a copy of the sources
MANIFEST = "manifest.json"
# They are not modules, and the data is a script too, because a page opened as a file can import and fetch nothing.
_SCRIPTS = ("data.js", "models.js", "views.js", "lines.js", "source.js", "page.js")


def install(root: Path, built: Path, target: Path) -> None:
    """Write the page's data into `target`, the folder of its scripts, and copy the model there if there is one."""
    shutil.rmtree(target / "model", ignore_errors=True)
    manifest = None
    if (built / MANIFEST).exists():
        manifest = json.loads((built / MANIFEST).read_text())
        shutil.copytree(built, target / "model")
    examples = json.loads((root / EXAMPLES).read_text("utf-8"))
    data = json.dumps({"manifest": manifest, **examples}, separators=(",", ":"))
    (target / "data.js").write_text(f"const playgroundData = {data};\n")


def _add_scripts(app: Sphinx, page: str, *_: Any) -> None:
    if page != PAGE:
        return
    app.add_css_file("playground/playground.css")
    for script in _SCRIPTS:
        app.add_js_file(f"playground/{script}", loading_method="defer")


def _add_to_site(app: Sphinx, error: Exception | None) -> None:
    if error or PAGE not in app.env.found_docs:
        return
    root = Path(app.srcdir)
    built = Path(os.environ.get("DYNATTN_PLAYGROUND", root / BUILT))
    install(root, built, target=Path(app.outdir, "_static", "playground"))


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("html-page-context", _add_scripts)
    app.connect("build-finished", _add_to_site)
    return {"parallel_read_safe": True}
