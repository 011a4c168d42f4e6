"""An adversarial text as the few characters that changed, so that a record holds no corpus text."""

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


def _shared_start(one: str, other: str) -> int:
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
