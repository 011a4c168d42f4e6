"""What a study of many steps has read so far, so that no later step uses other weights or texts."""

from collections.abc import Callable
from typing import Any

from .records import Log


class MixedOriginsError(ValueError):
    """A step needs new records, and earlier steps read records that this machine cannot add to."""

    def __init__(self) -> None:
        super().__init__(
            "this step needs new records, and earlier steps read records of other weights or texts than this "
            "machine's. Set fresh = True, and run the chapter again from its parameters"
        )


class Ledger:
    """Across all calls of a `Lab` that has one, each victim has one set of weights and each corpus one set of texts.

    Args:
        retrain: Train each victim here before any of its records are read, unless it is shipped. A study that will
            need new records asks for this, because training on another machine gives other weights.

    Attributes:
        origins: The fingerprint of everything that has made a record so far, by name.
        read: For each file of records that was read, how many texts.
        listeners: Each is told the experiments and the records of every call.
    """

    def __init__(self, retrain: bool = False) -> None:
        self.retrain = retrain
        self.origins: dict[str, str] = {}
        self.read: dict[str, int] = {}
        self.listeners: list[Callable[[Any, Any], None]] = []

    def admits(self, log: Log) -> bool:
        """Whether the log's origins agree with all earlier ones."""
        return log.agrees_with(self.origins)

    def settle(self, log: Log) -> None:
        """Hold later steps to this log's origins."""
        if not self.admits(log):
            raise MixedOriginsError
        self.origins.update(log.made_by)
        del self.origins["precision"]  # it may differ between tables
