"""What Tables IV and V claim about one victim, on one corpus."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

from ..metrics import Estimate
from .results import Results
from .scorecard import Claim

ON = "dynamic attention"
# Each claim is a difference in one measure between two defences. The paper's sign fills the braces.
_CLAIMS = [
    ("fewer ready-made texts work", "ASR_S", ON, "none"),
    ("fewer wins hold when sent again", "ASR_D", ON, "none"),
    ("an attack needs more queries", "Query", ON, "none"),
    ("{} ready-made texts work than under dropout", "ASR_S", ON, "dropout"),
    ("with dropout added, {} wins hold", "ASR_D", "fusion", ON),
    ("fewer query attacks win", "ASR_Q", ON, "none"),
]
RUINOUS = 0.2  # a model that loses more of its accuracy is broken, and that alone would undo many attacks
_LEAST_CLAIMED_FALL = 0.05  # the paper claims a lower ASR_Q for some victims only
_KEPT = 0.05  # "no cost" is an absence, so the alternative needs a size: so much worse than the paper found


def threat_claims(ref: str, ours: Results, theirs: pd.DataFrame, victim: str, subject: str = "") -> Iterator[Claim]:
    """Attack by attack. `theirs` is from `paper_rows`, and `subject` stands for the victim in the wording."""
    its, subject = ours.only(victim=victim), subject or victim
    attacks = _shared_attacks(its, theirs, victim)
    claims = [("clean accuracy is kept", "ACC", ON, "none", each) for each in attacks[-1:]]
    for words, measure, one, other, attack in claims + [(*claim, each) for claim, each in product(_CLAIMS, attacks)]:
        if its.only(measure=measure, attack=attack, defence=[one, other])["defence"].nunique() < 2:
            continue
        paper = theirs[measure][victim, attack, one] - theirs[measure][victim, attack, other]
        if measure != "ASR_Q" or paper <= -_LEAST_CLAIMED_FALL:
            measured, null = its.change(measure, one, other, attack=attack), 0.0
            doubt = ruin(its.change("ACC", ON))
            if measure == "ACC":
                attack, null = "", paper - _KEPT
                doubt = "the loss is clear, though it may be as small as the paper's" * (measured.high < 0)
            about = its["data"].iloc[0], victim, attack, one, other, measure, f"{subject}, {attack}".strip(", ")
            yield Claim(ref, _worded(words, paper), paper, measured, null, True, *about, doubt)


def ruin(cost: Estimate) -> str:
    """The doubt about any gain of a setting whose change in clean accuracy is `cost`."""
    return f"the setting loses {-100 * cost.value:.0f} points of clean accuracy" if cost.value < -RUINOUS else ""


def query_claims(ref: str, ours: Results, theirs: pd.DataFrame, victim: str) -> Iterator[Claim]:
    """Which defence, and which victim, does better under queries, averaged over the attacks that both sides ran."""
    if not (attacks := _shared_attacks(ours, theirs, victim)):
        return
    measured = ours.grid(["victim", "defence"], measure="ASR_Q", attack=attacks)["ASR_Q"].dropna()
    reported = theirs.query("attack in @attacks")["ASR_Q"].groupby(["victim", "defence"]).mean()
    pairs = {
        "{} query attacks win against dropout than against the paper's setting": ((victim, "dropout"), (victim, ON))
    }
    if victim not in ("fine", "larger"):
        pairs["undefended, {} query attacks win than after fine-tuning"] = ((victim, "none"), ("fine", "none"))
    for words, (one, other) in pairs.items():
        if one in measured.index and other in measured.index:
            paper, found = (each[one] - each[other] for each in (reported, measured))
            about = ours["data"].iloc[0], victim, "", one[1], other[1], "ASR_Q", victim
            doubt = ruin(ours.change("ACC", ON, victim=victim)) if ON in other else ""
            yield Claim(ref, _worded(words, paper), paper, found, 0.0, True, *about, doubt)


def _shared_attacks(ours: Results, theirs: pd.DataFrame, victim: str) -> list[str]:
    return [each for each in ours["attack"].unique() if (victim, each, "none") in theirs.index]


def _worded(words: str, paper: float) -> str:
    return words.format("fewer" if paper < 0 else "more")
