"""The audit's attack. One gradient ranks all the words, so a long text takes no more queries than a short one."""

from bisect import bisect_right
from contextlib import ExitStack
from typing import Any

import torch
from textattack import transformations
from textattack.constraints.pre_transformation import RepeatModification, StopwordModification
from textattack.search_methods import GreedyWordSwapWIR

from ....engine.draws import row_seeds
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
    norms = service.exclusively(lambda: _gradient_norms(service, text.text, model._client.seed))
    found = [0.0] * len(starts)
    for (_, end), part, norm in zip(tokens["offset_mapping"], tokens.sequence_ids(), norms, strict=False):
        index = bisect_right(starts, end - 1) - 1
        if part == len(texts) - 1 and index >= 0 and end <= starts[index] + len(text.words[index]):
            found[index] = max(found[index], norm)
    return found


def _gradient_norms(service: Any, text: str, seed: int) -> list[float]:
    """Of the leading logit's margin, at each token. XLNet lays tokens out its own way, and BART has several tables."""
    batch, table = service.pad(service.encode([text])), service.model.get_input_embeddings().weight
    seen: list[torch.Tensor] = []

    def watch(_module: Any, _inputs: Any, embeddings: torch.Tensor) -> torch.Tensor:
        if seen or embeddings[..., 0].numel() < batch["input_ids"].numel() or embeddings.dim() < 3:
            return embeddings
        seen.append(embeddings.detach().requires_grad_())
        return seen[0].clone()

    with ExitStack() as hooks, torch.enable_grad(), row_seeds([seed]):
        for module in service.model.modules():
            if isinstance(module, torch.nn.Embedding) and module.weight is table:
                hooks.enter_context(module.register_forward_hook(watch))
        logits = service.model(**batch).logits.float()
        (gradient,) = torch.autograd.grad(logits.max() - logits.mean(), seen)
    return list(gradient.flatten(0, -2).float().abs().sum(1).tolist())
