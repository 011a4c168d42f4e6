"""The audit's attack. One gradient ranks all the words, so a long text takes no more queries than a short one."""

from bisect import bisect_right
from typing import Any

from textattack import transformations
from textattack.constraints.pre_transformation import RepeatModification, StopwordModification
from textattack.search_methods import GreedyWordSwapWIR

from ...data import lexicons
from ..recipe import Parts
from .swaps import SeededTypo
from .toolkit import Toolkit

_TYPOS = transformations.WordSwapNeighboringCharacterSwap, transformations.WordSwapRandomCharacterDeletion


def parts(tools: Toolkit, words: int, candidates: int, queries: int) -> Parts:
    """It shares so many candidates among at most so many words, and takes no step after so many queries."""
    swap = _TyposThenSynonyms(tools.synonyms())
    checks = [RepeatModification(), StopwordModification(lexicons.stopwords())]
    return checks, swap, _BySaliency(swap, words, candidates, queries)


class _TyposThenSynonyms(transformations.WordSwap):
    """A word always gets the same typos, so the attacks on two models differ by the models alone."""

    most = 0

    def __init__(self, synonyms: Any) -> None:
        super().__init__()
        self.swaps = [*(SeededTypo(kind, 0, skip_first_char=True) for kind in _TYPOS), synonyms]

    def _get_replacement_words(self, word: str) -> list[str]:
        others = dict.fromkeys(other for swap in self.swaps for other in swap._get_replacement_words(word))
        return [other for other in others if other.lower() != word.lower()][: self.most]


class _BySaliency(GreedyWordSwapWIR):
    def __init__(self, swap: _TyposThenSynonyms, words: int, candidates: int, queries: int) -> None:
        super().__init__("gradient")
        self.swap, self.words, self.candidates, self.queries = swap, words, candidates, queries

    def perform_search(self, initial_result: Any) -> Any:
        ask, model = vars(self)["get_goal_results"], self.get_victim_model()
        self.get_goal_results = lambda texts: (ask(texts)[0], model.queries >= self.queries)
        return super().perform_search(initial_result)

    def _get_index_order(self, initial_text: Any, max_len: int = -1) -> tuple[Any, bool]:
        model = self.get_victim_model()
        if model.tokenizer.is_fast:
            saliency = _saliency(model, initial_text)
            order = sorted(self.get_indices_to_order(initial_text)[1], key=lambda index: (-saliency[index], index))
        else:  # it has no offsets, so TextAttack matches tokens to words by their spelling
            order = super()._get_index_order(initial_text)[0]
        order = order[: self.words]
        self.swap.most = self.candidates // max(1, len(order))
        return order, False


def _saliency(model: Any, text: Any) -> list[float]:
    """For each word, the largest norm of the gradient at any of its tokens."""
    service, starts, end = model._service, [], 0
    for word in text.words:
        starts.append(start := max(text.text.find(word, end), end))
        end = start + len(word)
    texts = [each for each in (getattr(service, "first", None), text.text) if each is not None]
    options = {"truncation": True, "max_length": service.max_tokens, "return_offsets_mapping": True}
    tokens = service.exclusively(lambda: model.tokenizer(*texts, **options))
    _, gradient = model.gradient(text.text, lambda logits: logits.max() - logits.mean())
    norms = gradient.abs().sum(1).tolist()
    found = [0.0] * len(starts)
    for (_, end), part, norm in zip(tokens["offset_mapping"], tokens.sequence_ids(), norms, strict=False):
        index = bisect_right(starts, end - 1) - 1
        if part == len(texts) - 1 and index >= 0 and end <= starts[index] + len(text.words[index]):
            found[index] = max(found[index], norm)
    return found
