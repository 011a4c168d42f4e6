"""How a service switches on a defence that `defend` does not know."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

from ...defences import Defence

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
