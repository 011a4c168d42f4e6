"""What the chapters share: their set-up, their tables and their figures."""

from . import threats
from .chapter import Chapter
from .display import changes, quote, say, sentences, show
from .opening import Opening
from .parameters import names, numbers
from .plots import COLOURS, bars, curves, panels
from .tables import table
from .wording import briefly, in_words, with_beta, word

__all__ = [
    "COLOURS",
    "Chapter",
    "Opening",
    "bars",
    "briefly",
    "changes",
    "curves",
    "in_words",
    "names",
    "numbers",
    "panels",
    "quote",
    "say",
    "sentences",
    "show",
    "table",
    "threats",
    "with_beta",
    "word",
]
