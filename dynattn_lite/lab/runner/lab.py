"""The entry point: experiments in, tables of records out."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar, overload

import pandas as pd

from ..data import Data, DataError
from ..experiments.base import Experiment
from ..support import hardware, paths
from ..support.keys import current, digest, parts
from ..support.validation import check_count, check_name
from ..victims import Victim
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
        self.out, self.precision = Path(out).expanduser().resolve(), precision
        self.folders = [self.out / "records", *([] if fresh else [paths.bundled("data", "results")])]
        self.foreseen, self._ledger = set(foreseen), ledger
        self.measurer = Workers(self.folders, jobs, scheduler, precision, self.foreseen)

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
        with current(*experiments.values()):
            return self._run(experiments)

    def _run(self, experiments: Mapping[_Key, Experiment]) -> dict[_Key, pd.DataFrame]:
        corpora = {(part.name, part.full) for part in parts([*experiments.values()]) if isinstance(part, Data)}
        if len(dict(corpora)) < len(corpora):  # they share their keys
            raise DataError("one call cannot hold both a full corpus and the book's sample of it")
        largest: dict[str, Experiment] = {}
        for experiment in (each for wanted in experiments.values() for each in (wanted.source, wanted) if each):
            if experiment.n >= largest.get(digest(experiment), experiment).n:
                largest[digest(experiment)] = experiment
        logs: dict[str, Log] = {}
        unfinished = []
        ledger = self._ledger or Ledger()
        for family in lineage.families(list(largest.values())):
            if stored := self._stored(family, ledger):
                for log in stored:
                    ledger.settle(log)
                logs |= zip(map(digest, family), stored, strict=True)
            else:
                unfinished.append(family)
        try:
            logs |= self.measurer.measure(unfinished, ledger)
        except BaseException:
            self.close()
            raise
        for key, experiment in largest.items():
            file = logs[key].file
            ledger.read[file] = max(experiment.n, ledger.read.get(file, 0))
        records = {key: _frame(logs[digest(each)], each.n) for key, each in experiments.items()}
        for listener in ledger.listeners:
            listener(experiments, records)
        return records

    def close(self) -> None:
        """Stop the workers. They start again if they are needed."""
        self.measurer.close()

    def _stored(self, family: Sequence[Experiment], ledger: Ledger) -> list[Log] | None:
        """Complete records that agree with each other, and with whatever data this machine holds."""
        if ledger.retrain and any(experiment.victim.data for experiment in family):
            return None
        settled = lineage.fingerprints(family, only_at_hand=True)
        if self.precision != "auto":
            settled["precision"] = self.precision
        complete = [list(filter(ledger.admits, self._complete(each))) for each in family]
        return lineage.agreeing(complete, settled) if all(complete) else None

    def _complete(self, experiment: Experiment) -> list[Log]:
        # A study of many steps reads the published records first, since a trial in `out` may cover only its first.
        folders = self.folders[::-1] if self._ledger else self.folders
        logs = read_logs(experiment, folders)
        return [log for log in logs if not log.missing(experiment.n) and lineage.is_current(log, experiment)]


def _frame(log: Log, n: int) -> pd.DataFrame:
    frame = pd.DataFrame.from_records(
        [log.records[place] for place in range(n)], index="index", exclude=["format", "run"]
    )
    frame.attrs = {"made_by": log.made_by, "devices": sorted({run["device"] for run in log.runs})}
    return frame
