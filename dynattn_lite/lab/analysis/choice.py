"""The one rule by which a setting is chosen."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from ...defences import Defence, DefensiveDropout, DynamicAttention, KnownWords, ProTransformer
from ..metrics import Estimate
from ..variants import HideRare, LatentNoise

MAX_DROP = 0.01


def is_affordable(change: Estimate, max_drop: float = MAX_DROP) -> bool:
    return change.value >= -max_drop - 1e-9


def best_of(trials: pd.DataFrame, harshness: Sequence[Any] = ()) -> int:
    """The place of the least fooled of the affordable settings, or else of the most accurate.

    With no adversarial text nothing speaks for a harsh one, so the least `harshness`, or else the first, wins.
    """
    places = sorted(range(len(trials)), key=lambda place: harshness[place] if harshness else place)
    if affordable := [place for place in places if trials["affordable"].iloc[place]]:
        return min(affordable, key=lambda place: each.value if (each := trials["ASR_S"].iloc[place]).n else 0)
    return max(places, key=lambda place: trials["change in ACC"].iloc[place].value)


def shift(defended: pd.DataFrame, undefended: pd.DataFrame) -> float:
    """How far a defence moves the true label's probability, on average. It compares defences of any two kinds."""
    pairs = zip(defended["p_true"], undefended["p_true"], strict=True)
    return fmean(abs(draw - before[0]) for draws, before in pairs for draw in draws)


def strength(setting: Sequence[Defence]) -> float:
    """Rises with each field that makes a defence harsher. It orders settings of one kind, and no others."""
    return sum(map(_strength, setting))


def _strength(defence: Defence) -> float:
    match defence:
        case DynamicAttention(beta=beta, m=m, keep=keep, layers=layers):
            return (1 - beta) * (sum(m) / 2 - keep) * (1 - 0.5 ** len(layers) if layers else 1)
        case DefensiveDropout(rate=more) | LatentNoise(size=more) | HideRare(count=more):
            return more
        case ProTransformer(gamma=less):
            return 1 / less
        case KnownWords(words=words):
            return 1 / len(words)
    return 1
