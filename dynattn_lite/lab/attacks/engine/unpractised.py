"""The swaps of `Unpractised`."""

from typing import Any

from textattack.constraints.pre_transformation import RepeatModification
from textattack.search_methods import GreedyWordSwapWIR
from textattack.transformations import WordSwap

from ...data import lexicons
from ...support.typos import slips
from ..recipe import Parts
from .toolkit import Toolkit

_SYNONYMS = 5  # as in TextBugger
_SHORTEST_WITH_TWO_TYPOS = 5  # letters


def parts(tools: Toolkit) -> Parts:
    return [RepeatModification()], _NewToTheModel(tools.synonyms()), GreedyWordSwapWIR("delete")


class _NewToTheModel(WordSwap):
    def __init__(self, synonyms: Any) -> None:
        super().__init__()
        self.synonyms = synonyms

    def _get_replacement_words(self, word: str) -> list[str]:
        if len(word) < 2:
            return []
        head, tail = word[: len(word) // 2], word[len(word) // 2 :]
        typos = [f"{head}-{tail}", f"{head}x{tail}", word + 3 * word[-1]]
        if len(word) >= _SHORTEST_WITH_TWO_TYPOS:
            typos += _double_typos(word)[:1]
        if word.lower() in lexicons.stopwords():
            return typos
        practised = lexicons.wordnet_synonyms(word)
        others = [each for each in self.synonyms._get_replacement_words(word) if each.lower() not in practised]
        return typos + others[:_SYNONYMS]


def _double_typos(word: str) -> list[str]:
    """Typos of the word's first typo, other than those that training makes."""
    single = slips(word)
    if not single:
        return []
    return [typo for typo in slips(single[0]) if typo != word and typo not in single]
