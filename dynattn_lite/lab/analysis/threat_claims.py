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
    attacks = _shared_attacks(its, theirs, victim)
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
            says=_worded(words, paper),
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


def query_claims(ref: str, ours: Results, theirs: pd.DataFrame, victim: str) -> Iterator[Claim]:
    """Which defence, and which victim, does better under queries, averaged over the attacks that both sides ran."""
    attacks = _shared_attacks(ours, theirs, victim)
    if not attacks:
        return
    measured = ours.grid(["victim", "defence"], measure="ASR_Q", attack=attacks)["ASR_Q"].dropna()
    reported = theirs.query("attack in @attacks")["ASR_Q"].groupby(["victim", "defence"]).mean()

    of_dropout = "{} query attacks succeed against dropout than against dynamic attention (ASR_Q)"
    of_tuning = "undefended, {} query attacks succeed than after fine-tuning (ASR_Q)"
    pairs = {of_dropout: ((victim, "dropout"), (victim, ON))}
    if victim not in ("fine", "larger"):
        pairs[of_tuning] = ((victim, "none"), ("fine", "none"))

    for words, (one, other) in pairs.items():
        if one not in measured.index or other not in measured.index:
            continue
        paper, doubt = reported[one] - reported[other], ""
        if ON in other:
            doubt = ruin(ours.change("ACC", ON, victim=victim))
        yield Claim(
            ref,
            says=_worded(words, paper),
            paper=paper,
            ours=measured[one] - measured[other],
            data=ours["data"].iloc[0],
            victim=victim,
            defence=one[1],
            against=other[1],
            measure="ASR_Q",
            subject=victim,
            doubt=doubt,
        )


def _shared_attacks(ours: Results, theirs: pd.DataFrame, victim: str) -> list[str]:
    return [each for each in ours["attack"].unique() if (victim, each, "none") in theirs.index]


def _worded(words: str, paper: float) -> str:
    return words.format("fewer" if paper < 0 else "more")
