"""What the chapters share: their set-up, their tables and their figures."""

from .chapter import Chapter, names, numbers
from .display import changes, say, sentences, table, tokens
from .plots import COLOURS, bars, curves

__all__ = ["COLOURS", "Chapter", "bars", "changes", "curves", "names", "numbers", "say", "sentences", "table", "tokens"]
