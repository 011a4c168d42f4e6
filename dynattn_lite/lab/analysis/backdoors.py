"""Whether a backdoor took, and what a defence does to it."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from .. import metrics
from ..metrics import Estimate
from . import triggers

LEAST_SUCCESS = {"BadNets": 0.95, "POR": 0.8}
MAX_CHANGE = 0.02
_ROUNDING = 1e-9


class Backdoor:
    """The measurements of ``BadNets`` or ``POR``, whose `targets` give each trigger's label.

    In `records`, validation texts are under ``name``, ``"control"`` and ``(name, trigger, target)``. Test texts are
    under ``(name, defence)`` and ``(name, trigger, defence)``, where the defence ``"control"`` is the clean model.

    Attributes:
        checked: Each trigger's success on validation texts, undefended.
        passed: The triggers that succeed often enough there, on texts that mostly avoid the target without them.
        against_control: Accuracy on validation texts, less the clean model's.
        took: Whether every BadNets trigger passed, or most of POR's, in a model about as accurate as the clean one.
        counted: The triggers that are pooled: those that passed, or all if none did.
    """

    def __init__(self, name: str, targets: Mapping[str, int], records: Mapping[Any, pd.DataFrame]) -> None:
        self.name, self.targets, self._records = name, targets, records
        self.checked: dict[str, Estimate] = {}
        self.passed: list[str] = []
        for word, target in targets.items():
            self.checked[word] = triggers.success(records[name, word, target])
            untriggered = triggers.success_without_trigger(records[name], target)
            if self.checked[word].value >= LEAST_SUCCESS[name] - _ROUNDING and untriggered.value < 0.5:
                self.passed.append(word)
        self.against_control = metrics.accuracy(records[name]) - metrics.accuracy(records["control"])
        needed = len(targets) if name == "BadNets" else len(targets) // 2 + 1
        self.took = len(self.passed) >= needed and abs(self.against_control.value) <= MAX_CHANGE + _ROUNDING
        self.counted = self.passed or list(targets)

    def success(self, defence: str, words: Iterable[str] = ()) -> Estimate:
        """Of some triggers together, or of the counted ones."""
        triggered = [self._records[self.name, word, defence] for word in words or self.counted]
        return triggers.pooled(map(triggers.success, triggered))

    def change(self, defence: str, words: Iterable[str] = ()) -> Estimate:
        """What the defence does to that success, paired by text."""
        words = list(words)
        return self.success(defence, words) - self.success("none", words)

    def added(self, defence: str) -> Estimate:
        """What the counted triggers add to the model's own errors."""
        pairs = [(self._records[self.name, word, defence], self.targets[word]) for word in self.counted]
        return triggers.excess(pairs, self._records[self.name, defence])

    def accuracy(self, defence: str) -> Estimate:
        """On test texts without a trigger."""
        return metrics.accuracy(self._records[self.name, defence])

    def cost(self, defence: str) -> Estimate:
        return self.accuracy(defence) - self.accuracy("none")

    def weakened(self, defence: str) -> Estimate:
        """The share of all triggers for which the whole interval of the defence's effect lies below zero."""
        return metrics.share([self.change(defence, [word]).high < 0 for word in self.targets])
