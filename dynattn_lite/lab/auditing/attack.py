"""The default audit's attack, and its budget."""

from dataclasses import dataclass
from typing import Any

from ..attacks.recipe import Parts, Recipe

WORDS, CANDIDATES = 20, 60  # of each text
QUERIES = 80  # with those that confirm a success


@dataclass(frozen=True)
class Quick(Recipe):
    """Typos and synonyms for the words with the largest gradient. It downloads nothing."""

    name: str = "quick"
    lexicon: str | None = "wordnet"

    def parts(self, tools: Any) -> Parts:
        from ..attacks.engine import quick

        return quick.parts(tools, WORDS, CANDIDATES, QUERIES)

    @property
    def queries_per_word(self) -> float:
        return 2
