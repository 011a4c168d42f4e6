"""Printing sentences that may quote a user's data."""

import re
import sys
from typing import TextIO

# Each of these could reorder the text around it, or command a terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_ASCII = str.maketrans({"−": "-", "–": "-", "β": "beta", "“": '"', "”": '"'})


def printable(text: str) -> str:
    """Control characters are spelt out, so that they show and do not act."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def tell(sentences: str, stream: TextIO | None = None) -> None:
    """Print on a terminal of any encoding, by default as progress."""
    stream = stream or sys.stderr
    encoding = stream.encoding or "utf-8"
    text = printable(sentences).translate(_ASCII)
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
