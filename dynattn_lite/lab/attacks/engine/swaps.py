"""TextAttack's word swaps, fed from local word lists and from a seed."""

import random
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from textattack.transformations import CompositeTransformation, WordSwap, WordSwapHomoglyphSwap, WordSwapMaskedLM
from textattack.transformations.word_swaps.word_swap_embedding import recover_word_case
from transformers import AutoModelForMaskedLM

from ....defences.words import words_in
from ...data import lexicons
from ...serving.models import load_tokenizer
from ...support.keys import seed_from
from .seeding import generators_in_use
from .text import words_of

MASKED_LM = "google-bert/bert-base-uncased"
_MOST_REPEATS = 8
_masked_lm_in_use = threading.RLock()


class WordNetSwap(WordSwap):
    """TextAttack's WordNet swap, without NLTK's corpus or its download."""

    def __init__(self, file: Path, max_candidates: int | None = None) -> None:
        super().__init__()
        self.wordnet, self.max_candidates = lexicons.read(file), max_candidates

    def _get_replacement_words(self, word: str) -> list[str]:
        others = lexicons.wordnet_synonyms(word, self.wordnet) - {word}
        return sorted(other for other in others if len(words_of(other)) == 1)[: self.max_candidates]


class NeighbourSwap(WordSwap):
    """TextAttack's embedding swap, from a list of each word's nearest counter-fitted neighbours."""

    def __init__(self, file: Path, max_candidates: int | None = None) -> None:
        super().__init__()
        self.neighbours, self.max_candidates = lexicons.read(file), max_candidates

    def _get_replacement_words(self, word: str) -> list[str]:
        others = [other for other in self.neighbours.get(word.lower(), ()) if other != word.lower()]
        return [recover_word_case(other, word) for other in others[: self.max_candidates]]


class MaskedWordSwap(WordSwapMaskedLM):
    """BAE's swap, on one shared model. Every text has an attack of its own, and TextAttack would load one for each."""

    def __init__(self) -> None:
        with _masked_lm_in_use:
            model, tokenizer = _masked_lm(MASKED_LM)
            super().__init__("bae", model, tokenizer, max_candidates=50, min_confidence=0.0)

    def _get_transformations(self, current_text: Any, indices_to_modify: Any) -> Any:
        with _masked_lm_in_use:
            return super()._get_transformations(current_text, indices_to_modify)

    def _encode_text(self, text: list[str]) -> Any:
        """TextAttack would pad every text to 512 tokens."""
        batch = self._lm_tokenizer(text, max_length=self.max_length, truncation=True, padding=True, return_tensors="pt")
        return batch.to(self._language_model.device)


@cache
def _masked_lm(name: str) -> tuple[Any, Any]:
    return AutoModelForMaskedLM.from_pretrained(name, use_safetensors=True), load_tokenizer(name)


class HomoglyphSwap(WordSwapHomoglyphSwap):
    def __init__(self) -> None:
        with suppress(FileNotFoundError):  # TextAttack's wheel lacks a file that TextBugger never uses
            super().__init__()


class AnyOf(CompositeTransformation):
    """Several word swaps. TextAttack would work out for each of them which words may change."""

    def __call__(self, text: Any, return_indices: bool = False, **options: Any) -> Any:
        places = self.transformations[0](text, return_indices=True, **options)
        if return_indices:
            return list(places)
        return super().__call__(text, indices_to_modify=places)


class SeededTypo(WordSwap):
    """One of TextAttack's typos. They draw from the global generators, which this seeds and puts back."""

    def __init__(self, kind: type, seed: int, **options: Any) -> None:
        super().__init__()
        self.typo, self.seed = kind(**options), seed

    def _get_replacement_words(self, word: str) -> list[str]:
        seed = seed_from(self.seed, type(self.typo).__name__, word) % 2**32
        with generators_in_use:
            python_state, numpy_state = random.getstate(), np.random.get_state()
            random.seed(seed)
            np.random.seed(seed)
            try:
                return list(self.typo._get_replacement_words(word))
            finally:
                random.setstate(python_state)
                np.random.set_state(numpy_state)


class Stretch(WordSwap):
    """Repeats a word's last letter, as few times as will take it off a list."""

    def __init__(self, known: Iterable[str]) -> None:
        super().__init__()
        self.known = frozenset(known)

    def _get_replacement_words(self, word: str) -> list[str]:
        end = max((place + 1 for place, each in enumerate(word) if each.isalnum()), default=0)
        for repeats in range(1, _MOST_REPEATS + 1):
            longer = word[:end] + word[end - 1 : end] * repeats + word[end:]
            if not self.known.issuperset(words_in(longer)):
                return [longer]
        return []
