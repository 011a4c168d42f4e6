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
        self._column = {setting: place for place, setting in enumerate((None, *self.settings))}
        blank = [np.nan] * len(self._column)
        self._scores = {
            name: pd.DataFrame(
                [row if isinstance(row, list) else blank for row in records.get(name, [None] * len(records))],
                index=records["text"],
            )
            for name in ("adversarial", "clean")
        }

    def at(self, setting: Setting) -> dict[str, Estimate]:
        """The score on adversarial texts, the score on clean ones, and their sum M."""
        return self._measures({name: scores[self._column[setting]] for name, scores in self._scores.items()})

    def best(self, among: Sequence[DynamicAttention] = (), texts: slice = slice(None)) -> DynamicAttention:
        """The setting with the highest M."""
        total = sum(scores.iloc[texts].mean().fillna(0) for scores in self._scores.values())
        return max(among or self.settings, key=lambda setting: total[self._column[setting]])  # type: ignore[index]

    def held_out(self, among: Sequence[DynamicAttention] = ()) -> dict[str, Estimate]:
        """What choosing by M is worth: each half of the texts is scored at the other half's best setting."""
        columns = [self._column[self.best(among, slice(other, None, 2))] for other in (1, 0)]
        is_even = np.arange(len(self._scores["clean"])) % 2 == 0
        return self._measures({name: s[columns[0]].where(is_even, s[columns[1]]) for name, s in self._scores.items()})

    def shortfall(self, setting: DynamicAttention) -> Estimate:
        """A setting's M, less the held-out M of the best range at the same β."""
        ours, best = self.at(setting), self.held_out([each for each in self.settings if each.beta == setting.beta])
        parts = [each[name] for each in (ours, best) for name in self._scores]
        return metrics.cautious(metrics.joint(lambda a, b, c, d: a + b - c - d, *parts), min(p.n for p in parts))

    def means(self, setting: Setting) -> dict[str, float]:
        """As `at`, without the intervals."""
        found = {name: scores[self._column[setting]].mean() for name, scores in self._scores.items()}
        return found | {"M": sum(found.values())}

    def _measures(self, per_text: dict[str, pd.Series]) -> dict[str, Estimate]:
        found = {name: (metrics.mean if self.generates else metrics.share)(each) for name, each in per_text.items()}
        return found | {"M": metrics.joint(operator.add, *found.values())}
