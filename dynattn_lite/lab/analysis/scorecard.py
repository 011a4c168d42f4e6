"""The paper's claims beside our measurements, judged by one rule."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..metrics import Estimate
from ..support import paths

COLUMNS = ["ref", "claim", "paper", "ours", "low", "high", "n", "verdict"]
RISES, FALLS = math.inf, -math.inf


class Claim(NamedTuple):
    """An effect that the paper reports. `null` is what would be measured if there were no effect.

    Where only the effect's direction can be read in the paper, `paper` is `RISES` or `FALLS`. A measurement at
    another setting of the defence than the paper's tests nothing that the paper says, and gets no verdict.
    """

    ref: str
    claim: str
    paper: float
    ours: Estimate
    null: float = 0.0
    papers_setting: bool = True

    @property
    def verdict(self) -> str:
        if not self.papers_setting:
            return "other setting"
        if math.isnan(self.ours.low) or math.isnan(self.paper):
            return "inconclusive"
        sign = math.copysign(1, self.paper - self.null)
        least, most = sorted(sign * (bound - self.null) for bound in (self.ours.low, self.ours.high))
        as_large = most > 0 if math.isinf(self.paper) else most >= abs(self.paper - self.null)
        if least > 0:
            return "reproduced" if as_large else "partly"
        return "inconclusive" if as_large else "not reproduced"


def tested_at(claims: Iterable[Claim], ours: object, theirs: object) -> list[Claim]:
    """The claims, as measured at our setting where the paper had its own."""
    return [claim._replace(papers_setting=ours == theirs) for claim in claims]


def paper_table(name: str) -> pd.DataFrame:
    """One of the paper's tables, such as ``table_iv``, with rates as fractions."""
    return pd.read_csv(paths.bundled("data", "paper", f"{name}.csv"))


def with_larger(rows: pd.DataFrame, tuning: str = "tuning") -> pd.DataFrame:
    """The paper's rows, with the fine-tuned ones again as ``larger``: two of our BERTs stand in for its one."""
    return pd.concat([rows, rows[rows[tuning] == "fine"].assign(**{tuning: "larger"})], ignore_index=True)


def save(claims: Iterable[Claim], path: Path) -> str:
    """Write the claims as CSV, and return that text."""
    rows = [(c.ref, c.claim, c.paper, c.ours.value, c.ours.low, c.ours.high, c.ours.n, c.verdict) for c in claims]
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame(rows, columns=COLUMNS).replace([RISES, FALLS], math.nan).round(4)
    path.write_text(text := frame.to_csv(index=False, lineterminator="\n"), encoding="utf-8")
    return text


def gather(results: Path) -> None:
    """Rebuild the scorecard from `claims`, where each chapter or benchmark has a file of its own."""
    if tables := [pd.read_csv(file, dtype=str) for file in sorted((results / "claims").glob("*.csv"))]:
        pd.concat(tables).sort_values("ref", kind="stable").to_csv(results / "scorecard.csv", index=False)
