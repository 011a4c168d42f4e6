"""Whether a backdoor took, and what Figs. 5 and 6 claim."""

import math
from dataclasses import replace

import pandas as pd

from .. import metrics
from ..metrics import Estimate
from .scorecard import Claim
from .triggers import pooled

LEAST_SUCCESS = {"BadNets": 0.95, "POR": 0.8}
MAX_CHANGE = 0.02
_ROUNDING = 1e-9


def working(attack: str, successes: pd.Series, errors: pd.Series) -> list[str]:
    """The triggers that succeed often enough, on texts that mostly avoid the target without them."""
    enough = (str(word) for word, each in successes.items() if each.value >= LEAST_SUCCESS[attack] - _ROUNDING)
    return [word for word in enough if errors[word].value < 0.5]


def took(attack: str, passed: int, triggers: int, accuracy_change: Estimate) -> bool:
    """Every BadNets trigger must work, or most of POR's, in a model about as accurate as the clean one."""
    needed = triggers if attack == "BadNets" else triggers // 2 + 1
    return passed >= needed and abs(accuracy_change.value) <= MAX_CHANGE + _ROUNDING


def lowered(asr: pd.DataFrame, defence: str) -> pd.Series:
    """For each trigger, whether the whole interval of the defence's effect lies below zero."""
    return (asr[defence] - asr["none"]).map(lambda change: change.high < 0)


def claims(asr: pd.DataFrame, planted: dict[str, bool]) -> list[Claim]:
    """The two claims for which the paper's text gives a size. `asr` has a row per attack and trigger."""
    badnets, por = asr.loc["BadNets"], asr.loc["POR"]
    assert isinstance(badnets, pd.DataFrame) and isinstance(por, pd.DataFrame)
    fall = pooled(badnets["dynamic attention"]) - pooled(badnets["none"])
    share = metrics.share(lowered(por, "dynamic attention"))
    found = {
        "BadNets": Claim(
            "Fig. 5", "dynamic attention takes success from 100% to under 10%", -0.9, fall, subject="BadNets"
        ),
        "POR": Claim(
            "Fig. 6",
            "share of triggers that dynamic attention weakens",
            5 / 9,
            share,
            subject="POR, driving every token",
        ),
    }
    found = {attack: claim._replace(attack=attack, measure="trigger success") for attack, claim in found.items()}
    # A backdoor that did not take tests nothing, and a claim without an interval is inconclusive.
    return [
        claim if planted[attack] else claim._replace(ours=replace(claim.ours, low=math.nan, high=math.nan))
        for attack, claim in found.items()
    ]
