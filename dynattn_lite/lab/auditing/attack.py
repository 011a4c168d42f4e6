"""The default audit's attack, and its budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..attacks.recipe import Parts, Recipe
from ..data import lexicons

WORDS, CANDIDATES = 20, 60  # of each text
QUERIES = 80  # with those that confirm a success
PASSES = (
    CANDIDATES + QUERIES + 30
)  # of one text through both models, at the worst: with gradients, screening and replays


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


def recipe_for(name: str, lexicon: str | None) -> Recipe:
    return Quick(lexicon=lexicon or Quick.lexicon) if str(name).lower() == Quick.name else Recipe(name, lexicon)


def untested(texts: Sequence[str]) -> str:
    """What the budget leaves out, as a sentence."""
    long = sum(len(set(text.lower().split()) - lexicons.stopwords()) > WORDS for text in texts)
    budget = (
        f"The attack reads one gradient, tries the {WORDS} words that matter most, and stops after {QUERIES} queries."
    )
    beyond = f", and so are the other words of the {long} texts that have more" if long else ""
    return f"{budget} An attacker with more queries is untested{beyond}."
