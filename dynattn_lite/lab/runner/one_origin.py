"""A lab for a study of many steps, in which later experiments depend on the results of earlier ones."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..experiments.base import Experiment
from .lab import Lab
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


class OneOriginLab(Lab):
    """Across all calls of `run`, each victim has one set of weights and each corpus one set of texts.

    Attributes:
        passed_over: Stored records of these origins count only if this machine makes the same again.
        stranded: The origins that `MixedOriginsError` has named.
        read: For each file of records that was read, how many texts.
        listeners: Each is told the experiments and the records of every call.
    """

    def __init__(self, *args: Any, passed_over: Iterable[Origin] = (), **options: Any) -> None:
        super().__init__(*args, **options)
        self.passed_over = set(passed_over)
        self.stranded: set[Origin] = set()
        self.read: dict[str, int] = {}
        self.listeners: list[Callable[[Any, Any], None]] = []
        self._origins: dict[str, str] = {}

    def _run(self, experiments: Any) -> Any:
        records = super()._run(experiments)
        for listener in self.listeners:
            listener(experiments, records)
        return records

    def _complete(self, experiment: Experiment) -> list[Log]:
        logs = super()._complete(experiment)
        return [log for log in logs if not self._stale(log.made_by.items()) and not self._is_passed_over(log)]

    def _stored(self, family: Sequence[Experiment]) -> list[Log] | None:
        if logs := super()._stored(family):
            self._keep(family, logs)
        return logs

    def _resume(self, family: Sequence[Experiment]) -> dict[str, Log]:
        logs = super()._resume(family)
        for log in logs.values():  # before any work
            self._settle(log.made_by.items())
        return logs

    def _finish(self, family: Sequence[Experiment]) -> dict[str, Log]:
        logs = super()._finish(family)
        self._keep(family, logs.values())
        return logs

    def _keep(self, family: Sequence[Experiment], logs: Iterable[Log]) -> None:
        for experiment, log in zip(family, logs, strict=True):
            self._settle(log.made_by.items())
            self.read[log.file] = max(experiment.n, self.read.get(log.file, 0))

    def _settle(self, origins: Iterable[Origin]) -> None:
        origins = [(name, value) for name, value in origins if name != "precision"]
        if stale := self._stale(origins):
            self.stranded |= stale
            raise MixedOriginsError(stale)
        self._origins.update(origins)

    def _stale(self, origins: Iterable[Origin]) -> set[Origin]:
        return {(name, self._origins[name]) for name, value in origins if self._origins.get(name, value) != value}

    def _is_passed_over(self, log: Log) -> bool:
        return not self.passed_over.isdisjoint(log.made_by.items())
