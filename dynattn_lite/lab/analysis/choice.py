"""The one rule by which a setting is chosen."""

from collections.abc import Sequence
from statistics import fmean

import pandas as pd

from ..metrics import Estimate

MAX_DROP = 0.01
_ROUNDING = 1e-9


def is_affordable(change: Estimate, max_drop: float = MAX_DROP) -> bool:
    return change.value >= -max_drop - _ROUNDING


def loses_clearly(change: Estimate, max_drop: float = MAX_DROP) -> bool:
    """Whether a paired change is a loss of over `max_drop`, with its whole interval below zero."""
    return change.high < 0 and change.value < -max_drop - _ROUNDING


def best_of(trials: pd.DataFrame, harshness: Sequence[float] = ()) -> int:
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
    pairs = zip(defended["p_true"], undefended["p_true"], strict=True)
    return fmean(abs(draw - before[0]) for draws, before in pairs for draw in draws)
