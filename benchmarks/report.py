"""What the benchmarks share: their options, ratios of paired timings, and a table that is printed or saved."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from passes import seconds as seconds

from dynattn_lite.lab import metrics
from dynattn_lite.lab.metrics import Estimate
from dynattn_lite.lab.support import hardware

RESULTS = Path(__file__).parents[1] / "data" / "results"
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def options(description: str | None, **counts: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--save", action="store_true", help="replace these devices' rows in the book's table")
    parser.add_argument("--devices", nargs="+", choices=DEVICES, default=DEVICES, help="where a script has a choice")
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    return parser.parse_args()


def geometric_mean(over: list[float], under: list[float]) -> Estimate:
    """Of paired ratios."""
    logs = metrics.mean(np.log(over) - np.log(under))
    return Estimate(np.exp(logs.value), np.exp(logs.low), np.exp(logs.high), logs.n)


def ratio(over: list[float], under: list[float]) -> str:
    mean = geometric_mean(over, under)
    return f"{mean.value:.2f}× ({mean.low:.2f}–{mean.high:.2f}, n={mean.n})"


def device_label(device: str) -> str:
    return hardware.device_name() if device == hardware.device().type else "CPU"


def show(name: str, rows: Sequence[Mapping[str, object]], save: bool, cases: str | None = None) -> None:
    """Saving replaces these devices' rows. With `cases`, it spares those that have another value in that column."""
    table = pd.DataFrame(rows)
    print(table.to_string(index=False))
    if not save:
        return
    path = RESULTS / "benchmarks" / f"{name}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    if "device" in table and path.exists():
        saved = pd.read_csv(path, dtype=str)
        replaced = _is_cpu(saved).isin(_is_cpu(table))
        if cases:
            replaced &= saved[cases].isin(table[cases].astype(str))
        kept = saved[~replaced].dropna(axis="columns", how="all")
        if len(kept):
            table = pd.concat([kept, table])
        table = table.iloc[np.argsort(~_is_cpu(table).to_numpy(), kind="stable")]  # the CPU's rows come first
    table.to_csv(path, index=False)


def _is_cpu(table: pd.DataFrame) -> pd.Series:
    """The book keeps the rows of one CPU and of one GPU."""
    return table["device"].str.contains("CPU")
