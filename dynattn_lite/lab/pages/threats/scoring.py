"""What the paper claims about the rows."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import product
from typing import Any

import pandas as pd

from ... import metrics
from ...analysis.scorecard import Claim
from .measures import averaged

# Each claim is a difference in one measure between two rows. The paper's sign fills the braces.
_CLAIMS = [
    ("dynamic attention lowers ASR_S", "ASR_S", "dynamic attention", "none"),
    ("dynamic attention lowers ASR_D", "ASR_D", "dynamic attention", "none"),
    ("dynamic attention raises Query", "Query", "dynamic attention", "none"),
    ("dynamic attention's ASR_S is {} dropout's", "ASR_S", "dynamic attention", "dropout"),
    ("fusion's ASR_D is {} dynamic attention's", "ASR_D", "fusion", "dynamic attention"),
]
_LEAST_CLAIMED_FALL = 0.05  # the paper claims a lower ASR_Q for some victims only


def claims(ref: str, ours: pd.DataFrame, theirs: pd.DataFrame, elsewhere: Collection[str] = ()) -> list[Claim]:
    """`elsewhere` names the victims whose dynamic attention is at another setting than the paper's."""

    def both(cell: tuple[str, str], measure: str, one: str, other: str) -> list[Any]:
        return [each[measure][*cell, one] - each[measure][*cell, other] for each in (theirs, ours)]

    found = []
    cells = [row[:2] for row in ours.index if row[2] == "none" and row in theirs.index]
    for cell in dict(cells).items():  # ACC is the same under every attack
        paper, measured = both(cell, "ACC", "dynamic attention", "none")
        # "No cost" is an absence, so the alternative needs a size: five points worse than the paper found.
        words = f"{cell[0]}: dynamic attention keeps clean accuracy"
        found.append(Claim(ref, words, paper, measured, null=paper - 0.05))
    for (words, measure, *pair), cell in product(_CLAIMS, cells):
        if all(pd.notna(ours[measure][*cell, name]) for name in pair):
            found.append(_signed(ref, " ".join(cell), words, *both(cell, measure, *pair)))
    for cell in (each for each in cells if pd.notna(ours["ASR_Q"][*each, "dynamic attention"])):
        paper, measured = both(cell, "ASR_Q", "dynamic attention", "none")
        if paper <= -_LEAST_CLAIMED_FALL:
            found.append(Claim(ref, f"{' '.join(cell)}: dynamic attention lowers ASR_Q", paper, measured))
    return [each._replace(papers_setting=_victim(each) not in elsewhere) for each in found]


def claims_on_queries(
    ref: str, ours: pd.DataFrame, theirs: pd.DataFrame, elsewhere: Collection[str] = ()
) -> list[Claim]:
    """Which victim, and which defence, does better under queries. Each averages the attacks that both sides ran."""
    shared = ours.index.intersection(theirs.index)
    if shared.empty:
        return []
    measured = averaged(ours.loc[shared])["ASR_Q"]
    paper = theirs.loc[shared, "ASR_Q"].groupby(level=[0, 2]).mean()
    found = []
    for tuning in shared.unique(0):
        pairs = {"dropout's ASR_Q is {} dynamic attention's": ((tuning, "dropout"), (tuning, "dynamic attention"))}
        if tuning not in ("fine", "larger") and "fine" in shared.unique(0):
            pairs["undefended, ASR_Q is {} fine-tuning's"] = ((tuning, "none"), ("fine", "none"))
        for words, (one, other) in pairs.items():
            if measured[[one, other]].notna().all():
                differences = (each[one] - each[other] for each in (paper, measured))
                moved = tuning in elsewhere and other[1] == "dynamic attention"
                found.append(_signed(ref, tuning, words, *differences)._replace(papers_setting=not moved))
    return found


def verdicts(claims: Sequence[Claim]) -> pd.DataFrame:
    """A row for each kind of claim and a column for each victim. Verdicts are counted if any cell has several."""
    found: dict[str, dict[str, Counter[str]]] = {}
    for each in claims:
        _, named, words = each.claim.partition(": ")
        if named:
            found.setdefault(words, {}).setdefault(_victim(each), Counter())[each.verdict] += 1
    several = any(tally.total() > 1 for row in found.values() for tally in row.values())
    worded = _counted if several else "".join
    rows = {words: {victim: worded(tally) for victim, tally in row.items()} for words, row in found.items()}
    return pd.DataFrame(list(rows.values()), list(rows))


def _victim(claim: Claim) -> str:
    return claim.claim.split()[0].rstrip(",:")


def _signed(ref: str, subject: str, words: str, paper: float, measured: metrics.Estimate) -> Claim:
    return Claim(ref, f"{subject}: {words.format('below' if paper < 0 else 'above')}", paper, measured)


def _counted(tally: Counter[str]) -> str:
    return ", ".join(f"{count}\N{NO-BREAK SPACE}{verdict}" for verdict, count in tally.most_common())
