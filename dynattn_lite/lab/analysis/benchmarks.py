"""The published results of the scripts in ``benchmarks``."""

import pandas as pd

from ..metrics import Estimate
from ..support import paths


def benchmark_table(name: str) -> pd.DataFrame:
    """One script's saved table, such as ``defence_time``. A processor's rows come before a GPU's."""
    return pd.read_csv(paths.bundled("data", "results", "benchmarks", f"{name}.csv"))


def recipe_table(name: str) -> pd.DataFrame:
    """A table of ``benchmarks/recipes.py`` as estimates, with a row for each recipe and a column for each measure.

    Each measure is given for "all" texts and for each class. The row "B over A" holds paired changes, in points.
    """
    rows = benchmark_table(name)
    estimates = []
    for row in rows.itertuples():
        unit = "points" if " over " in row.recipe else "%"
        estimates.append(Estimate(row.value, row.low, row.high, row.n, unit))
    return rows.assign(estimate=estimates).pivot(index="recipe", columns=["measure", "label"], values="estimate")
