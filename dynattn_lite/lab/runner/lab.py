"""The entry point: experiments in, tables of records out."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar, overload

import pandas as pd

from ..data import Data, DataError
from ..experiments.base import Experiment
from ..support import hardware, paths
from ..support.keys import digest, parts, refresh
from ..support.validation import check_count, check_name
from ..victims import Victim
from ..victims.shipped import needs_training
from . import lineage
from .ledger import Ledger
from .measuring import Workers
from .records import Log, read_logs

_Key = TypeVar("_Key", bound=Hashable)


class Lab:
    """Runs experiments, and measures only the texts that have no record yet.

    Args:
        out: New records go under this folder.
        jobs: How many local processes to use; 0 chooses from the hardware and, on a GPU, the model's size.
            With more than one, a script needs ``if __name__ == "__main__":``.
        scheduler: The address of a Dask scheduler to use instead.
        fresh: Ignore the book's published records. Those under `out` still count, so a fresh run resumes.
        precision: ``float32``, ``bfloat16``, ``float16``, or ``auto`` to choose from the hardware. Where float16
            overflows, ``auto`` goes back to float32, and ``float16`` raises.
        foreseen: Victims whose work needs no estimate of its time, because you have given one.
        ledger: Holds each victim to one set of weights across calls too, as a chapter does.

    >>> lab = Lab("runs/exact", precision="float32")
    >>> records = lab.run(Predict(victim, reviews, n=20))
    """

    def __init__(
        self,
        out: str | Path = "runs",
        *,
        jobs: int = 1,
        scheduler: str | None = None,
        fresh: bool = False,
        precision: str = "auto",
        foreseen: Iterable[Victim] = (),
        ledger: Ledger | None = None,
    ) -> None:
        check_count("jobs", jobs, least=0)
        check_name("precision", precision, ("auto", *hardware.PRECISIONS))
        self.out = Path(out).expanduser().resolve()
        self.precision = precision
        self.folders = [self.out / "records"]
        if not fresh:
            self.folders.append(paths.bundled("data", "results"))
        self._ledger = ledger
        self.measurer = Workers(
            self.folders, jobs=jobs, scheduler=scheduler, precision=precision, foreseen=set(foreseen)
        )

    @property
    def jobs(self) -> int:
        return self.measurer.jobs

    @overload
    def run(self, experiments: Experiment) -> pd.DataFrame: ...
    @overload
    def run(self, experiments: Mapping[_Key, Experiment]) -> dict[_Key, pd.DataFrame]: ...
    def run(self, experiments: Experiment | Mapping[_Key, Experiment]) -> pd.DataFrame | dict[_Key, pd.DataFrame]:
        """The records of an experiment, one row per text; or a dictionary of them, for a dictionary.

        Within one call, all of a victim's records come from the same weights and precision. So ask
        for everything in a table at once.
        """
        if isinstance(experiments, Experiment):
            return self.run({0: experiments})[0]
        if not isinstance(experiments, Mapping) or not all(isinstance(e, Experiment) for e in experiments.values()):
            raise TypeError("run takes an experiment, or a dictionary whose values are experiments")
        wanted = list(experiments.values())
        refresh(wanted)
        _check_corpora(wanted)

        ledger = self._ledger or Ledger()
        logs = self._logs(_distinct(wanted), ledger)
        records = {name: logs[digest(each)].frame(range(each.n)) for name, each in experiments.items()}
        for listener in ledger.listeners:
            listener(experiments, records)
        return records

    def close(self) -> None:
        """Stop the workers. They start again if they are needed."""
        self.measurer.close()

    def _logs(self, experiments: Mapping[str, Experiment], ledger: Ledger) -> dict[str, Log]:
        """Each experiment's whole log under its key: a stored one if possible, and else a measured one."""
        logs: dict[str, Log] = {}
        unfinished = []
        for family in lineage.families(experiments.values()):
            stored = self._stored(family, ledger)
            if stored is None:
                unfinished.append(family)
                continue
            for experiment, log in zip(family, stored, strict=True):
                ledger.settle(log)
                logs[digest(experiment)] = log
        try:
            logs |= self.measurer.measure(unfinished, ledger)
        except BaseException:
            self.close()
            raise
        for key, experiment in experiments.items():
            file = logs[key].file
            ledger.read[file] = max(experiment.n, ledger.read.get(file, 0))
        return logs

    def _stored(self, family: Sequence[Experiment], ledger: Ledger) -> list[Log] | None:
        """Complete records that agree with each other, and with whatever data this machine holds."""
        if ledger.retrain and any(needs_training(experiment.victim) for experiment in family):
            return None
        settled = lineage.fingerprints(family, only_at_hand=True)
        if self.precision != "auto":
            settled["precision"] = self.precision
        versions = lineage.model_versions(family)
        # A study of many steps reads the published records first, since a trial in `out` may cover only its first.
        folders = self.folders[::-1] if self._ledger else self.folders

        choices = []
        for experiment in family:
            complete = [log for log in read_logs(experiment, folders) if not log.missing(experiment.n)]
            usable = [log for log in complete if ledger.admits(log) and lineage.is_current(log, experiment, versions)]
            if not usable:
                return None
            choices.append(usable)
        return lineage.agreeing(choices, settled)


def _distinct(experiments: Iterable[Experiment]) -> dict[str, Experiment]:
    """The experiments and the attacks that they follow, by key. Of those that differ in n alone, the largest."""
    largest: dict[str, Experiment] = {}
    for wanted in experiments:
        for experiment in filter(None, (wanted.source, wanted)):
            key = digest(experiment)
            if key not in largest or experiment.n >= largest[key].n:
                largest[key] = experiment
    return largest


def _check_corpora(experiments: Sequence[Experiment]) -> None:
    """A full corpus and the book's sample of it share their keys, so one call cannot tell their records apart."""
    is_full: dict[str, bool] = {}
    for part in parts(experiments):
        if isinstance(part, Data) and is_full.setdefault(part.name, part.full) != part.full:
            raise DataError("one call cannot hold both a full corpus and the book's sample of it")
