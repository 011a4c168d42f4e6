"""Copies the diagram of the method out of its chapter, because the README can show only a file.

Usage: python -m sitetools.readme_picture, in the repository's root.
"""

import base64
from pathlib import Path

from bs4 import BeautifulSoup

from .results import Results

PICTURE = Path("book", "static", "method.svg")


def diagram(root: Path) -> bytes:
    figure = BeautifulSoup(Results(root).output("the_method", "fig-1"), "html.parser")
    (image,) = figure.select("img")
    _, encoded = str(image["src"]).split(",")
    return base64.b64decode(encoded)


if __name__ == "__main__":
    PICTURE.write_bytes(diagram(Path.cwd()))
