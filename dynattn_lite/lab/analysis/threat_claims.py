"""What Tables IV and V claim about one victim, on one corpus."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import pandas as pd

from ..metrics import Estimate
from .results import Results
from .scorecard import Claim

ON = "dynamic attention"
# Each claim is a difference in one measure between two defences. The paper's sign fills the braces.
_CLAIMS = [
    ("fewer transfer attacks succeed (ASR_S)", "ASR_S", ON, "none"),
    ("fewer adversarial examples from query attacks work on a fresh draw (ASR_D)", "ASR_D", ON, "none"),
    ("an attack needs more queries", "Query", ON, "none"),
    ("{} transfer attacks succeed than under dropout (ASR_S)", "ASR_S", ON, "dropout"),
    ("with dropout added, {} adversarial examples work on a fresh draw (ASR_D)", "ASR_D", "fusion", ON),
    ("fewer query attacks succeed (ASR_Q)", "ASR_Q", ON, "none"),
]
RUINOUS = 0.2  # a model that loses more of its accuracy is broken, and that alone would undo many attacks
_LEAST_CLAIMED_FALL = 0.05  # the paper claims a lower ASR_Q for some victims only
_KEPT = 0.05  # accuracy counts as kept unless its change is so much worse than the paper's


def threat_claims(ref: str, ours: Results, theirs: pd.DataFrame, victim: str, subject: str = "") -> Iterator[Claim]:
    """Attack by attack. `theirs` is from `paper_rows`, and `subject` stands for the victim in the wording."""
    its, subject = ours.only(victim=victim), subject or victim
    attacks = [each for each in its["attack"].unique() if (victim, each, "none") in theirs.index]
    if not attacks or ON not in set(its["defence"]):
        return
    claim = partial(Claim, ref, data=its["data"].iloc[0], victim=victim)

    cost = its.change("ACC", ON)
    papers_accuracy = theirs["ACC"][victim, attacks[-1]]  # the paper's rows repeat it for every attack
    papers_cost = papers_accuracy[ON] - papers_accuracy["none"]
    kept = claim("clean accuracy is kept", papers_cost, cost, measure="ACC", subject=subject, limit=papers_cost - _KEPT)
    if cost.high < 0:
        kept = kept._replace(doubt="the loss is clear, though it may be as small as the paper's")
    yield kept

    for (words, measure, one, other), attack in product(_CLAIMS, attacks):
        if its.only(measure=measure, attack=attack, defence=[one, other])["defence"].nunique() < 2:
            continue
        paper = theirs[measure][victim, attack, one] - theirs[measure][victim, attack, other]
        if measure == "ASR_Q" and not paper <= -_LEAST_CLAIMED_FALL:
            continue
        yield claim(
            says=words.format("fewer" if paper < 0 else "more"),
            paper=paper,
            ours=its.change(measure, one, other, attack=attack),
            attack=attack,
            defence=one,
            against=other,
            measure=measure,
            subject=f"{subject}, {attack}",
            doubt=ruin(cost),
        )


def ruin(cost: Estimate) -> str:
    """The doubt about any gain of a setting whose change in clean accuracy is `cost`."""
    if cost.value < -RUINOUS:
        return f"the setting loses {-100 * cost.value:.0f} points of clean accuracy"
    return ""
