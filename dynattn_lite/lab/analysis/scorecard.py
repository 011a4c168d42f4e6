"""The paper's claims beside our measurements, judged by one rule."""

import math
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..metrics import Estimate

FIELDS = ["data", "victim", "attack", "defence", "against", "measure"]
COLUMNS = ["ref", "claim", "paper", "ours", "low", "high", "n", "verdict", *FIELDS, "unit", "reason"]
RISES, FALLS = math.inf, -math.inf


class Claim(NamedTuple):
    """An effect that the paper reports. `null` is what would be measured if there were no effect.

    Where only the effect's direction can be read in the paper, `paper` is `RISES` or `FALLS`. A measurement at
    another setting of the defence than the paper's tests nothing that the paper says, and gets no verdict.
    The fields from `data` to `measure` say what was compared, and `subject` is how a reader is told.
    A `doubt` says why an effect, if we see it, would not bear the paper out. It leaves the claim inconclusive.
    """

    ref: str
    says: str
    paper: float
    ours: Estimate
    null: float = 0.0
    papers_setting: bool = True
    data: str = ""
    victim: str = ""
    attack: str = ""
    defence: str = "dynamic attention"
    against: str = "none"
    measure: str = ""
    subject: str = ""
    doubt: str = ""

    @property
    def claim(self) -> str:
        return f"{self.subject}: {self.says}" if self.subject else self.says

    @property
    def verdict(self) -> str:
        return "inconclusive" if self.reason else self._by_size

    @property
    def reason(self) -> str:
        """The doubt, where it overturns a verdict."""
        return self.doubt if self._by_size in ("reproduced", "partly") else ""

    @property
    def _by_size(self) -> str:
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


def verdicts(claims: Iterable[Claim], by: str = "victim") -> pd.DataFrame:
    """A row for each kind of claim, and a column for each value of a field. A cell of several counts its verdicts."""
    found: dict[str, dict[str, Counter[str]]] = {}
    for each in (claim for claim in claims if claim.subject):
        found.setdefault(each.says, {}).setdefault(getattr(each, by), Counter())[each.verdict] += 1
    several = any(tally.total() > 1 for row in found.values() for tally in row.values())
    worded = _counted if several else "".join
    return pd.DataFrame([{name: worded(tally) for name, tally in row.items()} for row in found.values()], list(found))


def _counted(tally: Counter[str]) -> str:
    return ", ".join(f"{count}\N{NO-BREAK SPACE}{verdict}" for verdict, count in tally.most_common())


def save(claims: Iterable[Claim], path: Path) -> str:
    """Write the claims as CSV, and return that text."""
    ours = (f"ours.{name}" for name in ("value", "low", "high", "n"))
    rows = map(attrgetter("ref", "claim", "paper", *ours, "verdict", *FIELDS, "ours.unit", "reason"), claims)
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame(rows, columns=COLUMNS).replace([RISES, FALLS], math.nan).round(6)
    path.write_text(text := frame.to_csv(index=False, lineterminator="\n"), encoding="utf-8")
    return text


def gather(results: Path) -> None:
    """Rebuild the scorecard from `claims`, where each chapter or benchmark has a file of its own."""
    if tables := [pd.read_csv(file, dtype=str) for file in sorted((results / "claims").glob("*.csv"))]:
        pd.concat(tables).sort_values("ref", kind="stable").to_csv(results / "scorecard.csv", index=False)
