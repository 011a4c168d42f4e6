"""The memory of a study of many steps, in which later experiments depend on the results of earlier ones."""

from collections.abc import Callable, Iterable
from typing import Any

from ..experiments.base import Experiment
from .records import Log

Origin = tuple[str, str]  # the name of some weights, data or lexicon, and its fingerprint


class MixedOriginsError(ValueError):
    """Earlier steps read stored records of these origins, which this machine cannot add to."""

    def __init__(self, stale: set[Origin]) -> None:
        super().__init__(
            "this step needs new records, and earlier ones came from other weights or data than this machine's. "
            "Run the chapter again from its first cell, which measures those anew. In a new kernel, set fresh = True"
        )
        self.stale = stale


class Ledger:
    """Across all calls of a `Lab` that has one, each victim has one set of weights and each corpus one set of texts.

    Attributes:
        binding: False remembers no origin, and so refuses nothing.
        passed_over: Stored records of these origins count only if this machine makes the same again.
        stored: The origins of the records that needed no measuring.
        stranded: The origins that `MixedOriginsError` has named.
        asked: Every experiment that was run.
        read: For each file of records that was read, how many texts.
        listeners: Each is told the experiments and the records of every call.
    """

    def __init__(self, passed_over: Iterable[Origin] = (), binding: bool = True) -> None:
        self.binding, self.passed_over = binding, set(passed_over)
        self.stored: set[Origin] = set()
        self.stranded: set[Origin] = set()
        self.asked: list[Experiment] = []
        self.read: dict[str, int] = {}
        self.listeners: list[Callable[[Any, Any], None]] = []
        self._origins: dict[str, str] = {}

    def admits(self, log: Log) -> bool:
        return not self._stale(log.made_by.items()) and self.passed_over.isdisjoint(log.made_by.items())

    def take_stored(self, logs: Iterable[Log]) -> None:
        for log in logs:
            self.settle(log.made_by.items())
            self.stored.update(log.made_by.items())

    def settle(self, origins: Iterable[Origin]) -> None:
        origins = [(name, value) for name, value in origins if name != "precision" and self.binding]
        if stale := self._stale(origins):
            self.stranded |= stale
            raise MixedOriginsError(stale)
        self._origins.update(origins)

    def note(self, finished: Iterable[tuple[Experiment, Log]]) -> None:
        for experiment, log in finished:
            self.asked.append(experiment)
            self.read[log.file] = max(experiment.n, self.read.get(log.file, 0))

    def _stale(self, origins: Iterable[Origin]) -> set[Origin]:
        return {(name, self._origins[name]) for name, value in origins if self._origins.get(name, value) != value}
