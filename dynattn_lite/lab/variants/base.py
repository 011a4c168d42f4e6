"""How a service switches on a defence that `defend` does not know."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

from ...defences import Defence, DefensiveDropout, DynamicAttention

if TYPE_CHECKING:
    from ..victims.service import Service


class LabDefence:
    """Subclasses are frozen dataclasses, so that their fields join an experiment's key."""

    decoder: ClassVar[bool] = False
    draws_at_random: ClassVar[bool] = False
    fixes_the_draws: ClassVar[bool] = False
    counts_words: ClassVar[bool] = False  # reads the victim's training texts

    def for_defend(self, service: Service) -> tuple[Defence, ...]:
        """What to hand to `defend`."""
        return ()

    def around(self, service: Service) -> AbstractContextManager[Any]:
        """Whatever else must hold while the service answers."""
        return nullcontext()


def is_random(defences: Sequence[Defence | LabDefence]) -> bool:
    """Whether one text can get two answers."""
    if any(isinstance(each, LabDefence) and each.fixes_the_draws for each in defences):
        return False
    return any(
        getattr(each, "draws_at_random", False)
        or isinstance(each, DefensiveDropout)
        or (isinstance(each, DynamicAttention) and each.m[0] < each.m[1])
        for each in defences
    )
