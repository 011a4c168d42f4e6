"""What Tables IV and V report and claim."""

from __future__ import annotations

import pandas as pd

from ..scorecard import Claim, paper_table

# Each claim is a difference in one measure between two rows.
_CLAIMS = [
    ("dynamic attention lowers ASR_S", "ASR_S", "dynamic attention", "none"),
    ("dynamic attention lowers ASR_D", "ASR_D", "dynamic attention", "none"),
    ("dynamic attention raises Query", "Query", "dynamic attention", "none"),
    ("ASR_S, dynamic attention less dropout", "ASR_S", "dynamic attention", "dropout"),
    ("ASR_D, fusion less dynamic attention", "ASR_D", "fusion", "dynamic attention"),
]


def paper_rows(corpus: str) -> pd.DataFrame:
    """The paper's rows for a corpus, by tuning, attack and defence."""
    if corpus == "amazon":
        rows = paper_table("table_iv")
    else:
        rows = paper_table("table_v").assign(tuning="fine")
        rows = rows[rows.pop("data") == corpus]
    return rows.set_index(["tuning", "attack", "defence"]).sort_index()


def claims(ref: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> list[Claim]:
    found = []
    cells = [row[:2] for row in ours.index if row[2] == "none" and row in theirs.index]
    for tuning, attack in dict(cells).items():  # ACC is the same under every attack
        kept = (
            table["ACC"][tuning, attack, "dynamic attention"] - table["ACC"][tuning, attack, "none"]
            for table in (theirs, ours)
        )
        paper, measured = kept
        # "No cost" is an absence, so the alternative needs a size: five points worse than the paper found.
        found.append(
            Claim(ref, f"{tuning}: dynamic attention keeps clean accuracy", paper, measured, null=paper - 0.05)
        )
    for words, measure, one, other in _CLAIMS:
        for cell in cells:
            paper, measured = (table[measure][*cell, one] - table[measure][*cell, other] for table in (theirs, ours))
            found.append(Claim(ref, f"{' '.join(cell)}: {words}", paper, measured))
    return found
