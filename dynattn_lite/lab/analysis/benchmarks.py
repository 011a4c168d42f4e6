"""The published results of the scripts in ``benchmarks``."""

import pandas as pd

from ..support import paths


def benchmark_table(name: str) -> pd.DataFrame:
    """One script's saved table, such as ``defence_time``. A processor's rows come before a GPU's."""
    return pd.read_csv(paths.bundled("data", "results", "benchmarks", f"{name}.csv"))
