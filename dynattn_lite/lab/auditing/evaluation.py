"""An audit's experiments, and the measures that come of them."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...defences import Defence, DefensiveDropout, DynamicAttention
from ..analysis.checks import InvalidEvaluationWarning
from ..analysis.results import Measured, Results
from ..attacks import Recipe
from ..contest import PAPER_DRAWS, Contest, Runner
from ..data.held import OwnData
from ..studies.comparison import compare
from ..victims import Victim

AVERAGED_DRAWS = 4
TRIES = PAPER_DRAWS.tries
ATTACKERS = {"query": {}, "averaging": {"draws": AVERAGED_DRAWS}}
# The keys of summary.json, each with its measure and its attacker.
KEYS = {
    "accuracy": ("ACC", "query"),
    "asr_s": ("ASR_S", "query"),
    "asr_m": ("ASR_M", "query"),
    "asr_d": ("ASR_D", "query"),
    "asr_q": ("ASR_Q", "query"),
    "queries": ("Query", "query"),
    "accuracy_under_attack": ("ACC under attack", "query"),
    "asr_q_averaging": ("ASR_Q", "averaging"),
    "queries_averaging": ("Query", "averaging"),
    "accuracy_under_averaging": ("ACC under attack", "averaging"),
}

Measures = dict[str, Measured]


def defences_around(calibrated: DynamicAttention) -> dict[str, tuple[Defence, ...]]:
    paper, dropout = DynamicAttention(), DefensiveDropout()
    return {
        "none": (),
        "paper": (paper,),
        "calibrated": (calibrated,),
        "dropout": (dropout,),
        "fusion": (paper, dropout),
    }


@dataclass(frozen=True)
class Evaluation:
    """Clean accuracy is measured on all of `data`, and its first `n` texts are attacked."""

    victim: Victim
    data: OwnData
    recipe: Recipe
    n: int
    seed: int

    @property
    def contest(self) -> Contest:
        return Contest(self.victim, self.data, self.n, len(self.data.rows), self.seed, PAPER_DRAWS)

    def run(self, lab: Runner, defences: Mapping[str, tuple[Defence, ...]]) -> Results:
        options: dict[str, Any] = {"clean": len(self.data.rows), "attackers": ATTACKERS, "seed": self.seed}
        with warnings.catch_warnings(action="ignore", category=InvalidEvaluationWarning):  # the report has them
            return compare(lab, self.victim, self.data, defences, [self.recipe], self.n, draws=PAPER_DRAWS, **options)


def measures(results: Results, name: str) -> Measures:
    return {key: results.one(measure, defence=name, attacker=who) for key, (measure, who) in KEYS.items()}
