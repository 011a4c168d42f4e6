"""When the texts so far are enough to decide. benchmarks/audit_errors.py simulates how often this rule errs.

A gain is a change in accuracy under attack, given text by text.
"""

import math
from collections.abc import Sequence

import numpy as np

WORTHWHILE = 0.05
LEAST_PER_CLASS = 20  # a mean of fewer texts is far from normal
LEAST_TEXTS, MOST_TEXTS = 40, 200
_LOOKS = (0.2, 0.4, 0.7)  # and the last, as shares of the texts that may be attacked
_Z = 2.1  # Pocock's bound: four looks together err as often as one test at 5%, one-sided


def least_texts(classes: int) -> int:
    """How many texts must be attacked before any decision."""
    return max(LEAST_TEXTS, LEAST_PER_CLASS * classes)


def looks(most: int, classes: int) -> list[int]:
    """After how many texts the gains are weighed. The classes take turns, so every look has enough of each."""
    sizes = {most}
    for share in _LOOKS:
        size = max(math.ceil(round(share * most, 6)), least_texts(classes))
        sizes.add(min(size, most))
    return sorted(sizes)


def margin(gain: np.ndarray) -> float:
    """It counts one more text on which the models differ wholly, or a few texts that agree would seem certain."""
    return _Z * math.sqrt((gain.var() + 1 / len(gain)) / len(gain))


def is_worthwhile(gain: np.ndarray) -> bool | None:
    """None while it is unclear."""
    mean, is_large = gain.mean(), gain.mean() >= WORTHWHILE - 1e-9
    if is_large and mean > margin(gain):
        return True
    if not is_large and mean + margin(gain) < 2 * WORTHWHILE:
        return False
    return None


def does_harm(gain: np.ndarray) -> bool:
    return bool(gain.mean() < -margin(gain))


def harmed_classes(gain: np.ndarray, labels: np.ndarray) -> list[int]:
    """The classes that clearly lose. An average would hide a loss on one class behind a gain on another."""
    return [int(label) for label in np.unique(labels) if does_harm(gain[labels == label])]


def harms_any(gain: np.ndarray, labels: np.ndarray) -> bool:
    return does_harm(gain) or bool(harmed_classes(gain, labels))


def may_harm_a_class(gain: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a loss of ten points on some class is still possible. A gain on average is clear long before that."""
    for label in np.unique(labels):
        of_class = gain[labels == label]
        if of_class.mean() - margin(of_class) < -2 * WORTHWHILE:
            return True
    return False


def decide(transfer: np.ndarray, queries: Sequence[np.ndarray], labels: np.ndarray, last: bool) -> str | None:
    """A verdict on a defence, or None for more texts. At the last look, a gain that is still unclear does not count.

    Args:
        transfer: The gain against the transfer attack.
        queries: The gain against each query attack.
        labels: Each text's class.
        last: No more texts can be attacked.
    """
    if any(harms_any(gain, labels) for gain in (transfer, *queries)):
        return "do_not_use"
    stops_transfer = is_worthwhile(transfer)
    if stops_transfer is None and not last:
        return None
    if not stops_transfer:
        return "do_not_use"
    if not last and any(may_harm_a_class(gain, labels) for gain in (transfer, *queries)):
        return None
    stops_queries = [is_worthwhile(gain) for gain in queries]
    if all(stops_queries):
        return "use"
    if last or False in stops_queries:
        return "transfer_only"
    return None
