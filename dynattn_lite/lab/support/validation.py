"""Quick, clear errors for settings."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any


def check_name(kind: str, name: Any, known: Iterable[str]) -> None:
    """Refuse an unknown name, and suggest the nearest."""
    known = list(known)
    if name not in known:
        nearest = get_close_matches(str(name), known, n=1, cutoff=0.5)
        hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
        raise ValueError(f"unknown {kind} {name!r}. {hint}Choose from: {', '.join(known)}")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of {least} or more, not {value!r}")
