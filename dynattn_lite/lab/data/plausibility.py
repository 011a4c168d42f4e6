"""Whether a user's texts are English, and their labels in the model's order."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from . import lexicons

_LEAST_GAIN = 0.2
_SAMPLED_TEXTS, _SAMPLED_WORDS = 200, 100


def not_english(texts: Sequence[str]) -> str | None:
    """The evidence, if English word lists lack most of the words. Short ones tell little: they list acronyms."""
    words = []
    for text in texts[:: len(texts) // _SAMPLED_TEXTS + 1]:
        for word in re.findall(r"[^\W\d_]+", text.lower())[:_SAMPLED_WORDS]:
            if len(word) > 3 or not word.isascii():
                words.append(word)
    known = sum(word in lexicons.stopwords() or bool(lexicons.wordnet_synonyms(word)) for word in words)
    if 2 * known >= len(words):
        return None
    return f"the lists hold {known / len(words):.0%} of their words"


class Swap(NamedTuple):
    order: list[int]  # the model's class for each label
    agreement: float
    agreement_in_order: float


def swap_of(labels: Sequence[int], predicted: Sequence[int], classes: int) -> Swap | None:
    """None unless the model would be far more accurate with the labels in another order."""
    confusion = np.zeros((classes, classes))
    np.add.at(confusion, (labels, predicted), 1)
    _, better = linear_sum_assignment(confusion + 0.1 * np.eye(classes), maximize=True)  # a tie moves no label
    now, then = confusion.trace(), confusion[range(classes), better].sum()
    beyond_chance = then - now >= max(_LEAST_GAIN * len(labels), 2 * np.sqrt(then + now))
    commonest = confusion.sum(1).max()
    beyond_one_answer = then > commonest or commonest == len(labels)  # a model that always says the same gains too
    if not beyond_chance or not beyond_one_answer:
        return None
    return Swap(order=better.tolist(), agreement=now / len(labels), agreement_in_order=then / len(labels))
