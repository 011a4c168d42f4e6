"""The one rule by which a setting is chosen."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from ...defences import Defence, DefensiveDropout, DynamicAttention, KnownWords, ProTransformer
from ..metrics import Estimate
from ..variants import HideRare, LatentNoise

MAX_DROP = 0.01
_ROUNDING = 1e-9


def is_affordable(change: Estimate, max_drop: float = MAX_DROP) -> bool:
    return change.value >= -max_drop - _ROUNDING


def loses_clearly(change: Estimate, max_drop: float = MAX_DROP) -> bool:
    """Whether a paired change is a loss of over `max_drop`, with its whole interval below zero."""
    return change.high < 0 and change.value < -max_drop - _ROUNDING


def best_of(trials: pd.DataFrame, harshness: Sequence[Any] = ()) -> int:
    """The place of the least fooled of the affordable settings, or else of the most accurate.

    With no adversarial example nothing speaks for a harsh one, so the least `harshness`, or else the first, wins.
    """
    places = list(range(len(trials)))
    if harshness:
        places.sort(key=lambda place: harshness[place])

    def fooled(place: int) -> float:
        estimate = trials["ASR_S"].iloc[place]
        return estimate.value if estimate.n else 0

    affordable = [place for place in places if trials["affordable"].iloc[place]]
    if affordable:
        return min(affordable, key=fooled)
    return max(places, key=lambda place: trials["change in ACC"].iloc[place].value)


def shift(defended: pd.DataFrame, undefended: pd.DataFrame) -> float:
    """How far a defence moves the true label's probability, on average. It compares defences of any two kinds."""
    distances = []
    for draws, before in zip(defended["p_true"], undefended["p_true"], strict=True):
        for draw in draws:
            distances.append(abs(draw - before[0]))
    return fmean(distances)


def strength(setting: Sequence[Defence]) -> float:
    """Rises with each field that makes a defence harsher. It orders settings of one kind, and no others."""
    return sum(map(_strength, setting))


def _strength(defence: Defence) -> float:
    match defence:
        case DynamicAttention(beta=beta, m=m, keep=keep, layers=layers):
            per_layer = (1 - beta) * (sum(m) / 2 - keep)
            if layers:  # the factor grows with their number, and stays under that of all layers
                return per_layer * (1 - 0.5 ** len(layers))
            return per_layer
        case DefensiveDropout(rate=more) | LatentNoise(size=more) | HideRare(count=more):
            return more
        case ProTransformer(gamma=gamma):
            return 1 / gamma
        case KnownWords(words=words):
            return 1 / len(words)
    return 1
