"""Signs that the texts or their labels do not suit the model."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from .. import metrics
from ..data import Text, lexicons

_LEAST_GAIN = 0.2
_SHORTEST_ATTACKED = 5  # words, since a fifth of them may change
_LEAST_TEXTS = 30
_SAMPLED_TEXTS, _SAMPLED_WORDS = 200, 100


def foreign(texts: Sequence[str]) -> Iterator[str]:
    """A reason to stop, if English word lists lack most of the words. Short ones tell little: they list acronyms."""
    sample = (re.findall(r"[^\W\d_]+", text.lower()) for text in texts[:: len(texts) // _SAMPLED_TEXTS + 1])
    words = [word for each in sample for word in each[:_SAMPLED_WORDS] if len(word) > 3 or not word.isascii()]
    known = sum(word in lexicons.stopwords() or bool(lexicons.wordnet_synonyms(word)) for word in words)
    if 2 * known < len(words):
        yield (
            "The audit's word lists are English, and these texts are not: "
            f"the lists hold {known / len(words):.0%} of their words."
        )


def swapped_labels(clean: pd.DataFrame, label_map: Mapping[str, int | str], classes: int) -> str | None:
    """A warning, if the undefended model would be far more accurate with the labels in another order."""
    confusion = np.zeros((classes, classes))
    np.add.at(confusion, (clean["label"].to_numpy(), clean["predicted"].str[0].to_numpy(int)), 1)
    _, better = linear_sum_assignment(confusion + 0.1 * np.eye(classes), maximize=True)  # a tie moves no label
    now, then = confusion.trace(), confusion[range(classes), better].sum()
    beyond_chance = then - now >= max(_LEAST_GAIN * len(clean), 2 * np.sqrt(then + now))
    commonest = confusion.sum(1).max()
    beyond_one_answer = then > commonest or commonest == len(clean)  # a model that always says the same gains too
    if not (beyond_chance and beyond_one_answer):
        return None
    pairs = ",".join(f"{value}={to if isinstance(to, str) else better[to]}" for value, to in label_map.items())
    return (
        f"The labels look swapped: the model agrees with {now / len(clean):.0%} of them, and would agree "
        f"with {then / len(clean):.0%} under --label-map={shlex.quote(pairs)} (use a new --out)."
    )


def doubts(clean: pd.DataFrame, calibrating: Sequence[Text], judging: Sequence[Text], n: int) -> Iterator[str]:
    accuracy, commonest = metrics.accuracy(clean), clean["label"].value_counts(normalize=True).max()
    if len(clean) >= _LEAST_TEXTS and accuracy.value <= commonest < 1:
        yield f"Undefended, the model scores {accuracy}: no better than always giving the commonest label."
    if short := sum(len(row.text.split()) < _SHORTEST_ATTACKED for row in judging[:n]):
        yield f"Attacked texts that cannot be changed, having under {_SHORTEST_ATTACKED} words: {short} of {n}."
    used = [row.id for row in (*calibrating, *judging)]
    if alike := len(used) - len(set(used)):
        yield f"Texts that repeat another once cut to the model's length, so that n overstates the evidence: {alike}."
