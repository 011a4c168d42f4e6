"""What the chapters share: their set-up, their tables and their figures."""

from . import threats
from .chapter import Chapter
from .diagram import overview
from .display import changes, say, sentences, table, tokens
from .explorer import Steps, explore
from .heatmaps import heatmaps
from .parameters import names, numbers
from .plots import COLOURS, bars, curves, frontier, tradeoff
from .wording import briefly, in_words, named

__all__ = [
    "COLOURS",
    "Chapter",
    "Steps",
    "bars",
    "briefly",
    "changes",
    "curves",
    "explore",
    "frontier",
    "heatmaps",
    "in_words",
    "named",
    "names",
    "numbers",
    "overview",
    "say",
    "sentences",
    "table",
    "threats",
    "tokens",
    "tradeoff",
]
