"""Whether a defence draws at random. Our own say so, and a test holds them to it."""

from collections.abc import Sequence

from ...defences import Defence
from ..support.own_classes import is_ours


def is_random(defences: Sequence[Defence]) -> bool:
    """Whether one text can get two answers. A user's class counts as random unless it says otherwise."""
    return is_known_to_draw(defences) or any(map(may_draw_elsewhere, defences))


def is_known_to_draw(defences: Sequence[Defence]) -> bool:
    """Whether one of them says that it draws, and none fixes the draws. A user's silence does not count here."""
    if any(getattr(each, "fixes_the_draws", False) for each in defences):
        return False
    return any(each.draws_at_random or _built_in_part_draws(each) for each in defences)


def may_draw_elsewhere(defence: Defence) -> bool:
    """Whether it is a user's class that may draw from a source of its own, which `Keyed` cannot fix."""
    kind = type(defence)
    if is_ours(kind):
        return False
    # The class itself must say so, because a parent's word does not cover what the child has changed.
    return "draws_at_random" not in vars(kind) or defence.draws_at_random


def _built_in_part_draws(defence: Defence) -> bool:
    """A user's ranker that draws nothing still inherits the random m of dynamic attention."""
    for base in type(defence).__mro__:
        if is_ours(base) and "draws_at_random" in vars(base):
            stated = vars(base)["draws_at_random"]
            return bool(stated.__get__(defence) if isinstance(stated, property) else stated)
    return False
