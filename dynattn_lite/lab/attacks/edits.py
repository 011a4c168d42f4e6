"""An adversarial text as the few characters that changed, so that a record holds no corpus text."""

import math
from collections.abc import Iterable, Sequence
from typing import Any


def edit_between(before: str, after: str) -> list[Any]:
    """``[start, end, new]``: the shortest single replacement that turns one text into the other."""
    start = _shared_start(before, after)
    shared_end = _shared_start(before[start:][::-1], after[start:][::-1])
    return [start, len(before) - shared_end, after[start : len(after) - shared_end]]


def apply_edits(text: str, edits: Iterable[Sequence[Any]]) -> str:
    """Make a record's edits, in order. The first k of them give the text after the attack's k-th step.

    >>> apply_edits("a warm film", [[2, 6, "tender"]])
    'a tender film'
    """
    for start, end, new in edits:
        text = text[:start] + new + text[end:]
    return text


def share_changed(edits: Iterable[Sequence[Any]], words: int) -> float:
    """The share of a text's words that an attack changed, from its record. Added words count as changed.

    >>> share_changed([[2, 6, "tender"]], words=10)
    0.1
    """
    changed = 0
    for _start, _end, new in edits:
        changed += max(1, len(new.split()))
    return changed / max(1, words)


def most_changed_words(words: int, share: float) -> int:
    """A share of a text's words, rounded down."""
    return math.floor(round(words * share, 9))  # 0.29 * 100 is just under 29


def _shared_start(one: str, other: str) -> int:
    for i, (ours, theirs) in enumerate(zip(one, other, strict=False)):
        if ours != theirs:
            return i
    return min(len(one), len(other))
