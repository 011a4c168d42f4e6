"""The tidy table that `compare` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from .. import metrics
from ..experiments import Experiment
from ..metrics import Estimate
from . import checks

VALUES = ["value", "low", "high", "n", "estimate"]


@dataclass(frozen=True)
class Measured(Estimate):
    """An estimate that knows where it came from."""

    experiment: Experiment = field(kw_only=True, repr=False, compare=False)
    records: pd.DataFrame = field(kw_only=True, repr=False, compare=False)


class Results(pd.DataFrame):
    """A data frame with one row a measure. `pandas.concat` joins several, and `assign` adds or renames labels.

    Its columns are ``victim``, ``data``, ``attack``, ``attacker``, ``defence`` and ``measure``; then ``value``,
    the 95% interval from ``low`` to ``high``, and ``n``; and last the ``estimate``, which keeps each text's result
    for a paired difference, and the ``experiment`` and the ``records`` that it came from.

    >>> table = compare(lab, victim, reviews, {"none": (), "mine": DynamicAttention()}, n=20, measures="clean")
    >>> accuracy, cost = table.one("ACC", defence="mine"), table.change("ACC", "mine")
    """

    @property
    def _constructor(self) -> type[Results]:
        return Results

    def only(self, **where: Any) -> Results:
        """The rows with these labels, or with any in a list. A measure of clean texts goes with every attack."""
        kept = pd.Series(True, self.index).to_numpy()
        for column, wanted in where.items():
            allowed = [wanted] if isinstance(wanted, str) else list(wanted)
            kept = kept & self[column].isin(allowed + [""] * (column in ("attack", "attacker"))).to_numpy()
        found: Any = self[kept]
        return found

    def one(self, measure: str, **where: Any) -> Any:
        """One estimate. If several attacks fit, each text's results are averaged over them."""
        if (rows := self.only(measure=measure, **where)).empty:
            raise KeyError(f"there is no {measure} for {where}")
        return _pooled(rows)

    def change(self, measure: str, defence: str, over: str = "none", **where: Any) -> Estimate:
        """A defence's value less another's, paired text by text."""
        attacks = [set(self.only(measure=measure, defence=each, **where)["attack"]) for each in (defence, over)]
        if all(attacks) and attacks[0] != attacks[1]:
            raise ValueError(f"{defence} and {over} met different attacks: name one with attack=")
        difference: Estimate = self.one(measure, defence=defence, **where) - self.one(measure, defence=over, **where)
        return difference

    def grid(self, rows: str | Sequence[str] = "defence", columns: str = "measure", **where: Any) -> pd.DataFrame:
        """A table of estimates, as `one` gives them. A mean that lacks one of its measure's attacks is blank."""
        table, rows = self.only(**where), [rows] if isinstance(rows, str) else list(rows)
        attacks = table.groupby("measure")["attack"].nunique()
        cells: dict[str, dict[Any, Estimate | None]] = {}
        for (*row, column), part in table.groupby([*rows, columns], sort=False):
            whole = "attack" in (*rows, columns) or part["attack"].nunique() == attacks[part["measure"].iloc[0]]
            cells.setdefault(str(column), {})[tuple(row) if rows[1:] else row[0]] = _pooled(part) if whole else None
        return pd.DataFrame(cells)

    def problems(self) -> list[str]:
        """A sentence for each sign that the evaluation was invalid."""
        found = dict(enumerate(self["estimate"]))
        return checks.problems({i: x.experiment for i, x in found.items()}, {i: x.records for i, x in found.items()})


def _pooled(rows: pd.DataFrame) -> Estimate:
    estimates: list[Estimate] = rows["estimate"].tolist()
    if len(estimates) == 1:
        return estimates[0]
    if mixed := [name for name in rows if name not in (*VALUES, "attack") and rows[name].nunique() > 1]:
        raise ValueError(f"these rows differ in their {mixed[0]}: choose one with {mixed[0]}=")
    if rows["attack"].duplicated().any():
        raise ValueError("several measurements have the same labels: tell them apart with assign before you join them")
    return metrics.pooled(estimates)
