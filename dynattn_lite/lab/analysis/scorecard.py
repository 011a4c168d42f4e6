"""The paper's claims beside our measurements, judged by one rule."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..metrics import Estimate

FIELDS = ["data", "victim", "attack", "defence", "against", "measure"]
COLUMNS = ["ref", "claim", "paper", "ours", "low", "high", "n", "verdict", *FIELDS, "unit", "reason", "model"]
RISES, FALLS = math.inf, -math.inf


class Claim(NamedTuple):
    """An effect that the paper reports. `null` is what would be measured if there were no effect.

    Where only the effect's direction can be read in the paper, `paper` is `RISES` or `FALLS`. A measurement at
    another setting of the defence than the paper's tests nothing that the paper says, and gets no verdict.
    The fields from `data` to `measure` say what was compared, and `subject` is how a reader is told.
    `model` is the victim's own name, such as "BERT-base", which a chapter fills in.
    A `doubt` says why an effect, if we see it, would not bear the paper out. It leaves the claim inconclusive.

    No measurement can show that an effect is exactly absent. So a claim such as "accuracy is kept" has a `limit` in
    place of `null`. It is reproduced if our whole interval lies on the paper's side of that limit, which its
    sentence then names.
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
    limit: float | None = None
    model: str = ""

    @property
    def claim(self) -> str:
        sentence = self.says
        if self.subject:
            sentence = f"{self.subject}: {sentence}"
        if self.limit is not None:
            side = "above" if self.paper > self.limit else "below"
            limit = replace(self.ours, value=self.limit, n=1)
            sentence += f" (tested as a value {side} {limit.short})"
        return sentence

    @property
    def verdict(self) -> str:
        if self.reason:
            return "inconclusive"
        return self._by_size

    @property
    def reason(self) -> str:
        """The doubt, where it overturns a verdict."""
        if self._by_size in ("reproduced", "partly"):
            return self.doubt
        return ""

    @property
    def _by_size(self) -> str:
        if not self.papers_setting:
            return "other setting"
        if math.isnan(self.ours.low) or math.isnan(self.paper):
            return "inconclusive"

        # Distances are counted from the line that the claim must clear, towards the paper's value.
        line = self.null if self.limit is None else self.limit
        sign = math.copysign(1, self.paper - line)
        least, most = sorted([sign * (self.ours.low - line), sign * (self.ours.high - line)])
        reaches_paper = most > 0 if math.isinf(self.paper) else most >= abs(self.paper - line)

        if least > 0 and (reaches_paper or self.limit is not None):
            return "reproduced"
        if least > 0:
            return "partly"
        if reaches_paper:
            return "inconclusive"
        return "not reproduced"


def tested_at(claims: Iterable[Claim], ours: object, theirs: object) -> list[Claim]:
    """The claims, as measured at our setting where the paper had its own."""
    return [claim._replace(papers_setting=ours == theirs) for claim in claims]


def verdicts(claims: Iterable[Claim], by: str = "victim") -> pd.DataFrame:
    """A row for each kind of claim, and a column for each value of a field. A cell of several counts its verdicts."""
    tallies: dict[str, dict[str, Counter[str]]] = {}
    several = False
    for claim in claims:
        if claim.subject:
            tally = tallies.setdefault(claim.says, {}).setdefault(getattr(claim, by), Counter())
            tally[claim.verdict] += 1
            several = several or tally.total() > 1

    worded = _counted if several else "".join
    rows = []
    for row in tallies.values():
        rows.append({name: worded(tally) for name, tally in row.items()})
    return pd.DataFrame(rows, index=list(tallies))


def _counted(tally: Counter[str]) -> str:
    return ", ".join(f"{count}\N{NO-BREAK SPACE}{verdict}" for verdict, count in tally.most_common())


def save(claims: Iterable[Claim], path: Path) -> str:
    """Write the claims as CSV, and return that text."""
    rows = []
    for claim in claims:
        ours = claim.ours
        row = claim._asdict() | {"claim": claim.claim, "verdict": claim.verdict, "reason": claim.reason}
        rows.append(row | {"ours": ours.value, "low": ours.low, "high": ours.high, "n": ours.n, "unit": ours.unit})
    frame = pd.DataFrame(rows, columns=COLUMNS).replace([RISES, FALLS], math.nan).round(6)
    text = frame.to_csv(index=False, lineterminator="\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return text


def gather(results: Path) -> None:
    """Rebuild the scorecard from `claims`, where each chapter or benchmark has a file of its own."""
    tables = [pd.read_csv(file, dtype=str) for file in sorted((results / "claims").glob("*.csv"))]
    if tables:
        pd.concat(tables).sort_values("ref", kind="stable").to_csv(results / "scorecard.csv", index=False)
