"""The attack of someone who has read how `harden` trains."""

from dataclasses import dataclass
from typing import Any

from .recipe import Parts, Recipe


@dataclass(frozen=True)
class Unpractised(Recipe):
    """TextBugger's search, on any word, with synonyms outside WordNet and kinds of typo that `harden` never makes."""

    name: str = "unpractised"
    lexicon: str | None = "counter-fitted-large"

    def parts(self, tools: Any) -> Parts:
        from .engine import unpractised

        return unpractised.parts(tools)

    @property
    def queries_per_word(self) -> float:
        return 2.5
