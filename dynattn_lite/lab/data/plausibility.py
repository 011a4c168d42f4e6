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
    sample = (re.findall(r"[^\W\d_]+", text.lower()) for text in texts[:: len(texts) // _SAMPLED_TEXTS + 1])
    words = [word for each in sample for word in each[:_SAMPLED_WORDS] if len(word) > 3 or not word.isascii()]
    known = sum(word in lexicons.stopwords() or bool(lexicons.wordnet_synonyms(word)) for word in words)
    return f"the lists hold {known / len(words):.0%} of their words" if 2 * known < len(words) else None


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
    return Swap(better.tolist(), now / len(labels), then / len(labels)) if beyond_chance and beyond_one_answer else None
