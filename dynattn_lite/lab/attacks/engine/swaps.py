"""TextAttack's word swaps, fed from local word lists and from a seed."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from textattack.shared import WordEmbedding
from textattack.shared.utils import is_one_word
from textattack.transformations import WordSwap, WordSwapHomoglyphSwap
from textattack.transformations.word_swaps.word_swap_embedding import recover_word_case

from ....words import words_in
from ...data import lexicons
from ...keys import seed_from

_NEIGHBOURS = 8  # as in the published lists
_MOST_REPEATS = 8
_numpy_state = threading.Lock()


class WordNetSwap(WordSwap):
    """TextAttack's WordNet swap, without NLTK's corpus or its download."""

    def __init__(self, max_candidates: int | None = None) -> None:
        super().__init__()
        self.max_candidates = max_candidates

    def _get_replacement_words(self, word: str) -> list[str]:
        return list(_wordnet_swaps(word)[: self.max_candidates])


class NeighbourSwap(WordSwap):
    """TextAttack's embedding swap, from a list of each word's nearest counter-fitted neighbours."""

    def __init__(self, file: Path, max_candidates: int | None = None) -> None:
        super().__init__()
        self.neighbours, self.max_candidates = lexicons.read(file), max_candidates

    def _get_replacement_words(self, word: str) -> list[str]:
        others = [other for other in self.neighbours.get(word.lower(), ()) if other != word.lower()]
        return [recover_word_case(other, word) for other in others[: self.max_candidates]]


class HomoglyphSwap(WordSwapHomoglyphSwap):
    def __init__(self) -> None:
        with suppress(FileNotFoundError):  # TextAttack's wheel lacks a file that TextBugger never uses
            super().__init__()


class SeededTypo(WordSwap):
    """One of TextAttack's typos. They draw from NumPy's global state, which this seeds and puts back."""

    def __init__(self, kind: type, seed: int, **options: Any) -> None:
        super().__init__()
        self.typo, self.seed = kind(**options), seed

    def _get_replacement_words(self, word: str) -> list[str]:
        with _numpy_state:
            state = np.random.get_state()
            np.random.seed(seed_from(self.seed, type(self.typo).__name__, word) % 2**32)
            try:
                return list(self.typo._get_replacement_words(word))
            finally:
                np.random.set_state(state)


class Stretch(WordSwap):
    """Repeats a word's last letter, as few times as will take it off a list."""

    def __init__(self, known: Iterable[str]) -> None:
        super().__init__()
        self.known = frozenset(known)

    def _get_replacement_words(self, word: str) -> list[str]:
        end = max((place + 1 for place, each in enumerate(word) if each.isalnum()), default=0)
        longer = (word[:end] + word[end - 1 : end] * repeats + word[end:] for repeats in range(1, _MOST_REPEATS + 1))
        return [each for each in longer if not self.known.issuperset(words_in(each))][:1]


def download_neighbours(distance: float) -> dict[str, list[str]]:
    """Each word's neighbours within a distance, from the vectors that TextAttack downloads."""
    vectors = WordEmbedding.counterfitted_GLOVE_embedding()
    unit = vectors.embedding_matrix / np.linalg.norm(vectors.embedding_matrix, axis=1, keepdims=True).clip(1e-12)
    table = {}
    for word, index in vectors._word2index.items():
        nearest = vectors.nearest_neighbours(index, _NEIGHBOURS)
        if close := [vectors.index2word(i) for i in nearest if np.linalg.norm(unit[i] - unit[index]) <= distance]:
            table[word] = close
    return table


@lru_cache(maxsize=4096)
def _wordnet_swaps(word: str) -> tuple[str, ...]:
    return tuple(sorted(other for other in lexicons.wordnet_synonyms(word) if other != word and is_one_word(other)))
