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
_BEARS_TWO_SLIPS = 5  # letters


def parts(tools: Toolkit) -> Parts:
    return [RepeatModification()], _NewToTheModel(tools.synonyms()), GreedyWordSwapWIR("delete")


class _NewToTheModel(WordSwap):
    def __init__(self, synonyms: Any) -> None:
        super().__init__()
        self.synonyms = synonyms

    def _get_replacement_words(self, word: str) -> list[str]:
        if len(word) < 2:
            return []
        head, tail, once = word[: len(word) // 2], word[len(word) // 2 :], slips(word)
        typos = [f"{head}-{tail}", f"{head}x{tail}", word + 3 * word[-1]]
        if len(word) >= _BEARS_TWO_SLIPS:
            typos += [twice for each in once[:1] for twice in slips(each) if twice not in (word, *once)][:1]
        if word.lower() in lexicons.stopwords():
            return typos
        practised = lexicons.wordnet_synonyms(word)
        others = [each for each in self.synonyms._get_replacement_words(word) if each.lower() not in practised]
        return typos + others[:_SYNONYMS]
