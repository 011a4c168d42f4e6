"""A stand-in for the workers that measures nothing, to learn beforehand what a study will need."""

import random
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr
from pathlib import Path

from ..data import Text
from ..experiments.base import Experiment, Record
from ..experiments.queries import Replay
from ..support.keys import digest, fingerprint
from ..victims import Victim
from ..victims.store import place_of
from . import lineage
from .lab import Lab
from .ledger import Ledger, Origin
from .measuring import Settle, check_resources
from .records import Log, read_logs

_UNMADE = "not made yet"


class Understudy:
    """Its `lab` answers with stored records, and with made-up ones where the real lab would have to measure.

    Attributes:
        untrained: The victims that the real lab would have to train or download.
        begun: This machine's weights, where earlier steps had all their records and a later one lacks some.
        missing: For each experiment's key, the experiment and the places of the texts that have no record.
    """

    jobs = 1

    def __init__(self, out: str | Path, fresh: bool, passed_over: Iterable[Origin] = ()) -> None:
        self.ledger = Ledger(passed_over)
        self.lab = Lab(out, fresh=fresh, ledger=self.ledger)
        self.lab.measurer = self
        self.untrained: set[Victim] = set()
        self.begun: set[Origin] = set()
        self.missing: dict[str, tuple[Experiment, list[int]]] = {}
        self._terminal = sys.stderr  # a download is real, even while a study's other output is held back

    def measure(self, families: Sequence[Sequence[Experiment]], settle: Settle) -> dict[str, Log]:
        logs: dict[str, Log] = {}
        for family in families:
            with redirect_stderr(self._terminal):
                check_resources(family)
                here = self._made_here(family)
            self.begun |= {each for each in self.ledger.stored & here.items() if each[0].startswith("weights")}
            settle(here.items())
            logs |= {digest(experiment): self._filled(experiment, here) for experiment in family}
        return logs

    def close(self) -> None:
        """It has no workers."""

    def _made_here(self, family: Sequence[Experiment]) -> dict[str, str]:
        """The fingerprints that new records would have, as far as they are known without training."""
        found = {}
        for victim in {experiment.victim for experiment in family}:
            if not (folder := place_of(victim)).is_dir():
                self.untrained.add(victim)
            found[lineage.weights_name(victim)] = fingerprint(folder) if folder.is_dir() else _UNMADE
        inputs = {each.name: each for experiment in family for each in lineage.inputs(experiment)}
        return {name: found.get(name) or str(each.fingerprint()) for name, each in inputs.items()}

    def _filled(self, experiment: Experiment, here: dict[str, str]) -> Log:
        stored = read_logs(experiment, self.lab.folders)
        begun = [log for log in stored if all(here.get(name, value) == value for name, value in log.made_by.items())]
        records = max(begun, key=lambda log: len(log.records)).records if begun else {}
        texts, key = experiment.data.texts(experiment.n), digest(experiment)
        missing = [index for index in range(experiment.n) if index not in records]
        if len(missing) > len(self.missing.get(key, (None, ()))[1]):
            self.missing[key] = experiment, missing
        luck = random.Random(key)
        records |= {index: _made_up(experiment, texts[index], luck) | {"index": index} for index in missing}
        return Log({"precision": _UNMADE}, file="", records=records)


def _made_up(experiment: Experiment, text: Text, luck: random.Random) -> Record:
    """Whatever a study reads to plan its next step. Clean texts are right, and attacks transfer by chance."""
    draws = getattr(experiment, "draws", 1)
    answer = int(text.label == 0) if isinstance(experiment, Replay) and luck.random() < 0.5 else text.label
    record = {"format": 0, "run": "", "text": text.id, "label": text.label}
    record |= {"outcome": "success", "queries": 1, "edits": [], "hit": True, "distances": [luck.random()]}
    return record | {"predicted": [answer] * draws, "p_true": [1.0] * draws, "bleu": [1.0] * draws}
