"""A sweep's records as measures per setting."""

import operator
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...defences import DynamicAttention
from .. import metrics
from ..experiments import Sweep
from ..metrics import Estimate

Setting = DynamicAttention | None  # None is the undefended model


class Grid:
    """Each text's scores under each setting: accuracy for a classifier, and BLEU for a generator."""

    def __init__(self, sweep: Sweep, records: pd.DataFrame) -> None:
        self.settings, self.generates = sweep.settings, sweep.victim.task is not None
        self.score = "BLEU" if self.generates else "accuracy"
        self.titles = {
            "adversarial": f"{self.score} on adversarial examples",
            "clean": f"{self.score} on clean texts",
            "M": "M, the sum of both scores",
        }
        self._column = {setting: place for place, setting in enumerate((None, *self.settings))}
        blank = [np.nan] * len(self._column)
        self._scores = {}
        for name in ("adversarial", "clean"):
            rows = []
            for row in records.get(name, [None] * len(records)):
                rows.append(row if isinstance(row, list) else blank)
            self._scores[name] = pd.DataFrame(rows, index=records["text"])

    def at(self, setting: Setting) -> dict[str, Estimate]:
        """The score on adversarial examples, the score on clean ones, and their sum M."""
        return self._measures({name: scores[self._column[setting]] for name, scores in self._scores.items()})

    def change(self, setting: DynamicAttention, measure: str) -> Estimate:
        """A setting's score less the undefended model's, paired text by text."""
        return self.at(setting)[measure] - self.at(None)[measure]

    def at_beta(self, beta: float) -> list[DynamicAttention]:
        return [each for each in self.settings if each.beta == beta]

    def best(self, among: Sequence[DynamicAttention] = (), texts: slice = slice(None)) -> DynamicAttention:
        """The setting with the highest M."""
        total = sum(scores.iloc[texts].mean().fillna(0) for scores in self._scores.values())
        return max(among or self.settings, key=lambda setting: total[self._column[setting]])  # type: ignore[index]

    def held_out(self, among: Sequence[DynamicAttention] = ()) -> dict[str, Estimate]:
        """What choosing by M is worth: each half of the texts is scored at the other half's best setting."""
        for_even = self._column[self.best(among, slice(1, None, 2))]
        for_odd = self._column[self.best(among, slice(0, None, 2))]
        per_text = {}
        for name, scores in self._scores.items():
            is_even = np.arange(len(scores)) % 2 == 0
            per_text[name] = scores[for_even].where(is_even, scores[for_odd])
        return self._measures(per_text)

    def shortfall(self, setting: DynamicAttention, rival: DynamicAttention | None = None) -> Estimate:
        """A setting's M less a rival's. By default, less the held-out M of the best range at the same β."""
        ours = self.at(setting)
        theirs = self.at(rival) if rival else self.held_out(self.at_beta(setting.beta))
        parts = [ours["adversarial"], ours["clean"], theirs["adversarial"], theirs["clean"]]
        difference = metrics.joint(lambda a, b, c, d: a + b - c - d, *parts)
        return metrics.cautious(difference, min(part.n for part in parts))

    def means(self, setting: Setting) -> dict[str, float]:
        """As `at`, without the intervals."""
        found = {name: scores[self._column[setting]].mean() for name, scores in self._scores.items()}
        return found | {"M": sum(found.values())}

    def _measures(self, per_text: dict[str, pd.Series]) -> dict[str, Estimate]:
        average = metrics.mean if self.generates else metrics.share
        adversarial, clean = average(per_text["adversarial"]), average(per_text["clean"])
        return {"adversarial": adversarial, "clean": clean, "M": metrics.joint(operator.add, adversarial, clean)}
