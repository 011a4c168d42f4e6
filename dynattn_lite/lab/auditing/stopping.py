"""When the texts so far are enough to decide. benchmarks/audit_errors.py simulates how often it errs.

A gain is a change in accuracy under attack, given text by text. At most one audit in 20 claims one that is none.
"""

import math
from collections.abc import Sequence

import numpy as np

WORTHWHILE = 0.05
LEAST_TEXTS, MOST_TEXTS = 40, 200
_LOOKS = (0.2, 0.4, 0.7)  # and the last, as shares of the texts that may be attacked
_FIRST_LOOK = 20  # a mean of fewer is far from normal
_Z = 2.1  # Pocock's bound: four looks together err as often as one test at 5%, one-sided


def looks(most: int) -> list[int]:
    """After how many texts the gains are weighed."""
    return [*(n for share in _LOOKS if (n := math.ceil(round(share * most, 6))) >= _FIRST_LOOK), most]


def margin(gain: np.ndarray) -> float:
    """It counts one more text on which the models differ wholly, or a few texts that agree would seem certain."""
    return _Z * math.sqrt((gain.var() + 1 / len(gain)) / len(gain))


def is_worthwhile(gain: np.ndarray) -> bool | None:
    """None while it is unclear."""
    if gain.mean() >= WORTHWHILE - 1e-9:
        return True if gain.mean() > margin(gain) else None
    return False if gain.mean() + margin(gain) < 2 * WORTHWHILE else None


def does_harm(gain: np.ndarray) -> bool:
    return bool(gain.mean() < -margin(gain))


def decide(resubmitted: np.ndarray, queried: Sequence[np.ndarray], last: bool) -> str | None:
    """A verdict, or None for more texts. At the last look, a gain that is still unclear does not count."""
    ready_made, others = is_worthwhile(resubmitted), list(map(is_worthwhile, queried))
    if any(map(does_harm, queried)) or ready_made is False or (last and not ready_made):
        return "do_not_use"
    if ready_made and all(others):
        return "use"
    return "transfer_only" if ready_made and (last or False in others) else None
