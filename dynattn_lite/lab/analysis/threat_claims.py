"""What Tables IV and V claim about one victim, on one corpus."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

from .results import Results
from .scorecard import Claim

ON = "dynamic attention"
# Each claim is a difference in one measure between two defences. The paper's sign fills the braces.
_CLAIMS = [
    ("dynamic attention lowers ASR_S", "ASR_S", ON, "none"),
    ("dynamic attention lowers ASR_D", "ASR_D", ON, "none"),
    ("dynamic attention raises Query", "Query", ON, "none"),
    ("dynamic attention's ASR_S is {} dropout's", "ASR_S", ON, "dropout"),
    ("fusion's ASR_D is {} dynamic attention's", "ASR_D", "fusion", ON),
    ("dynamic attention lowers ASR_Q", "ASR_Q", ON, "none"),
]
_LEAST_CLAIMED_FALL = 0.05  # the paper claims a lower ASR_Q for some victims only
_KEPT = 0.05  # "no cost" is an absence, so the alternative needs a size: so much worse than the paper found


def threat_claims(ref: str, ours: Results, theirs: pd.DataFrame, victim: str, subject: str = "") -> Iterator[Claim]:
    """Attack by attack. `theirs` is from `paper_rows`, and `subject` stands for the victim in the wording."""
    its, subject = ours.only(victim=victim), subject or victim
    attacks = _shared_attacks(its, theirs, victim)
    claims = [("dynamic attention keeps clean accuracy", "ACC", ON, "none", each) for each in attacks[-1:]]
    for words, measure, one, other, attack in claims + [(*claim, each) for claim, each in product(_CLAIMS, attacks)]:
        if its.only(measure=measure, attack=attack, defence=[one, other])["defence"].nunique() < 2:
            continue
        paper = theirs[measure][victim, attack, one] - theirs[measure][victim, attack, other]
        if measure != "ASR_Q" or paper <= -_LEAST_CLAIMED_FALL:
            measured, null = its.change(measure, one, other, attack=attack), 0.0
            if measure == "ACC":
                attack, null = "", paper - _KEPT
            about = its["data"].iloc[0], victim, attack, one, other, measure, f"{subject} {attack}".strip()
            yield Claim(ref, _worded(words, paper), paper, measured, null, True, *about)


def query_claims(ref: str, ours: Results, theirs: pd.DataFrame, victim: str) -> Iterator[Claim]:
    """Which defence, and which victim, does better under queries, averaged over the attacks that both sides ran."""
    if not (attacks := _shared_attacks(ours, theirs, victim)):
        return
    measured = ours.grid(["victim", "defence"], measure="ASR_Q", attack=attacks)["ASR_Q"].dropna()
    reported = theirs.query("attack in @attacks")["ASR_Q"].groupby(["victim", "defence"]).mean()
    pairs = {"dropout's ASR_Q is {} dynamic attention's": ((victim, "dropout"), (victim, ON))}
    if victim not in ("fine", "larger"):
        pairs["undefended, ASR_Q is {} fine-tuning's"] = ((victim, "none"), ("fine", "none"))
    for words, (one, other) in pairs.items():
        if one in measured.index and other in measured.index:
            paper, found = (each[one] - each[other] for each in (reported, measured))
            about = ours["data"].iloc[0], victim, "", one[1], other[1], "ASR_Q", victim
            yield Claim(ref, _worded(words, paper), paper, found, 0.0, True, *about)


def _shared_attacks(ours: Results, theirs: pd.DataFrame, victim: str) -> list[str]:
    return [each for each in ours["attack"].unique() if (victim, each, "none") in theirs.index]


def _worded(words: str, paper: float) -> str:
    return words.format("below" if paper < 0 else "above")
