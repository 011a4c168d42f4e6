"""How a service switches on a defence that `defend` does not know."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

from ...defences import Defence

if TYPE_CHECKING:
    from .service import Service


class LabDefence(Defence):
    """A defence of a whole service, which sees texts and answers and not only layers. `defend` cannot apply one."""

    fixes_the_draws: ClassVar[bool] = False
    reads_training_texts: ClassVar[bool] = False

    def for_defend(self, service: Service) -> tuple[Defence, ...]:
        """What to hand to `defend`."""
        return ()

    def around(self, service: Service) -> AbstractContextManager[Any]:
        """Whatever else must hold while the service answers."""
        return nullcontext()
