"""A Sphinx extension that says how to get the project, by the repository's address in DYNATTN_REPOSITORY.

Colab opens notebooks from GitHub, and the committed ones hold no address. So the buttons lead to a
branch to which the workflow pushes this build's copies.

A page may hold text for one kind of build, in a comment that begins ``<!-- with an address`` or
``<!-- without an address``. As plain Markdown it shows neither, so the rest must stand alone.
"""

from __future__ import annotations

import os
import re

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ConfigError

from . import archive

BRANCH = "colab"
COLAB = "https://colab.research.google.com"
_GITHUB = "https://github.com/"
_FOR_ONE_KIND = re.compile(r"<!-- (with|without) an address\n(.*?)-->", re.DOTALL)


def address() -> str:
    given = os.environ.get("DYNATTN_REPOSITORY", "").rstrip("/").removesuffix(".git")
    if given and not re.fullmatch(r"https://github\.com/[\w.-]+/[\w.-]+", given):
        raise ConfigError(f"DYNATTN_REPOSITORY must read https://github.com/OWNER/NAME for Colab, not {given!r}")
    return given


def pages_address() -> str:
    """Where GitHub Pages publishes the repository's site, if there is a repository."""
    if not address():
        return ""
    owner, name = address().removeprefix(_GITHUB).split("/")
    host = f"{owner.lower()}.github.io"
    return f"https://{host}" if name.lower() == host else f"https://{host}/{name}"


def _how_to_run() -> str:
    here = "[on your own machine](/book/running.md#install)"
    if not address():
        download = f'<a href="../{archive.FILE}" download>the source archive</a>'
        return f"Download {download}, and run any chapter {here} or [on Colab](/book/running.md#on-colab)."
    first = f"{COLAB}/github/{address().removeprefix(_GITHUB)}/blob/{BRANCH}/notebooks/01_quick_start.ipynb"
    return f"[Open Quick start on Colab]({first}), or run any chapter {here}."


def _configure(_app: Sphinx, config: Config) -> None:
    options, url = config.html_theme_options, address()
    # Left alone, the address would be Jupyter Book's own.
    options.update(repository_url=url, repository_branch=BRANCH, use_repository_button=bool(url))
    options["launch_buttons"] = {"colab_url": COLAB} if url else {}
    config.myst_substitutions = {**config.myst_substitutions, "how_to_run": _how_to_run()}


def _choose_text(_app: Sphinx, _name: str, source: list[str]) -> None:
    kind = "with" if address() else "without"
    source[0] = _FOR_ONE_KIND.sub(
        lambda text: text[2].replace("REPOSITORY", address()) if text[1] == kind else "", source[0]
    )


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", _configure)
    app.connect("source-read", _choose_text)
    return {"parallel_read_safe": True}
