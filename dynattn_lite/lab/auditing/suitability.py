"""Signs that the texts or their labels do not suit the model."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from .. import metrics
from ..data import Text
from ..data.plausibility import not_english, swap_of

_SHORTEST_ATTACKED = 5  # words, since a fifth of them may change
_LEAST_TEXTS = 30


def foreign(texts: Sequence[str]) -> Iterator[str]:
    if evidence := not_english(texts):
        yield f"The audit's word lists are English, and these texts are not: {evidence}."


def swapped_labels(clean: pd.DataFrame, label_map: Mapping[str, int | str], classes: int) -> str | None:
    if not (swap := swap_of(clean["label"].tolist(), clean["predicted"].str[0].astype(int).tolist(), classes)):
        return None
    pairs = ",".join(f"{value}={to if isinstance(to, str) else swap.order[to]}" for value, to in label_map.items())
    return (
        f"The labels look swapped: the model agrees with {swap.agreement:.0%} of them, and would agree "
        f"with {swap.agreement_in_order:.0%} under --label-map={shlex.quote(pairs)} (use a new --out)."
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
