"""Whether a backdoor took, what a defence does to it, and what Figs. 5 and 6 claim."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from .. import metrics
from ..metrics import Estimate
from . import triggers
from .scorecard import Claim
from .threat_claims import ON, ruin

LEAST_SUCCESS = {"BadNets": 0.95, "POR": 0.8}
MAX_CHANGE = 0.02
MOST_LEFT = 0.05  # what the triggers of a backdoor that is switched off may still add to the model's own errors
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
        return triggers.pooled(map(triggers.success, self._triggered(defence, words)))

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
        return metrics.share([self._change(defence, [word]).high < 0 for word in self.targets])

    def outcome(self, defence: str) -> str:
        """What the defence does to the backdoor, as a verb."""
        if not self.took:
            return "cannot be judged on"
        if not self._change(defence).high < 0:
            return "does not clearly weaken"
        if self.added(defence).high <= MOST_LEFT:
            return "switches off"
        return "weakens"

    def by_trigger(self, defences: Sequence[str], classes: Sequence[str]) -> pd.DataFrame:
        """Each trigger's success, with a column for each defence, above that of no trigger for the same target."""
        columns = [*defences, "control"]
        rows = {("the counted triggers", "together"): {each: self.success(each) for each in columns}}
        for target in sorted(set(self.targets.values())):
            aim = f"aiming at {classes[target]}"
            for word in self.targets:
                if self.targets[word] == target:
                    rows[aim, word] = {each: self.success(each, [word]) for each in columns}
            rows[aim, "no trigger"] = {}
            for defence in defences:
                clean = self._records[self.name, defence]
                rows[aim, "no trigger"][defence] = triggers.success_without_trigger(clean, target)
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows)))

    def by_layer(
        self, measure: Callable[[list[pd.DataFrame], int], Estimate], defence: str = "none"
    ) -> dict[int, Estimate]:
        """A measure of the counted triggers' ranks, from layer 1 on."""
        found = self._triggered(defence)
        depth = len(pd.concat(found)["ranks"].dropna().iloc[0])
        return {layer + 1: measure(found, layer) for layer in range(depth)}

    def claim(self) -> Claim:
        """The one claim for which the paper's text gives a size."""
        if self.name == "BadNets":
            says = "dynamic attention takes the triggers' success rate from 100% to under 10%"
            claim = Claim("Fig. 5", says, -0.9, self._change(ON, self.targets), subject="BadNets")
        else:
            says = "dynamic attention weakens five triggers of nine"
            claim = Claim("Fig. 6", says, 5 / 9, self.weakened(ON), subject="our variant of POR")
        if not self.took:  # it tests nothing, and a claim without an interval is inconclusive
            claim = claim._replace(ours=replace(claim.ours, low=math.nan, high=math.nan))
        return claim._replace(attack=self.name, measure="trigger success", doubt=ruin(self.cost(ON)))

    def _change(self, defence: str, words: Iterable[str] = ()) -> Estimate:
        return self.success(defence, words) - self.success("none", words)

    def _triggered(self, defence: str, words: Iterable[str] = ()) -> list[pd.DataFrame]:
        return [self._records[self.name, word, defence] for word in words or self.counted]
