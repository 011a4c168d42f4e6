"""An audit's experiments, and the measures that come of them."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...defences import DefensiveDropout, DynamicAttention
from .. import metrics
from ..analysis.checks import InvalidEvaluationWarning
from ..analysis.results import Results
from ..attacks import Recipe
from ..contest import PAPER_DRAWS, Contest, Draws, Runner, Setting
from ..data.held import OwnData
from ..studies.comparison import compare
from ..variants import is_random
from ..victims import Victim

AVERAGED_DRAWS = CONFIRMING_DRAWS = 4
QUICK_DRAWS = Draws(clean=2, judged=4)
TRIES = PAPER_DRAWS.tries
ATTACKERS = {"query": {}, "averaging": {"draws": AVERAGED_DRAWS}}
CONFIRMING = {"confirming": {"confirm": CONFIRMING_DRAWS}}
DEFENCES = ("none", "paper", "calibrated", "dropout", "fusion")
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
DECISIVE = {"accuracy_under_confirming": "ACC under attack", "accuracy_under_resubmission": "ACC under resubmission"}

Measures = dict[str, Any]  # estimates


def defences_around(calibrated: DynamicAttention) -> dict[str, Setting]:
    paper, dropout = DynamicAttention(), DefensiveDropout()
    return dict(zip(DEFENCES, [(), (paper,), (calibrated,), (dropout,), (paper, dropout)], strict=True))


@dataclass(frozen=True)
class Evaluation:
    """Clean accuracy is measured on all of `data`, and at most its first `n` texts are attacked."""

    victim: Victim
    data: OwnData
    recipe: Recipe
    n: int
    seed: int
    draws: Draws

    @property
    def contest(self) -> Contest:
        return Contest(self.victim, self.data, self.n, len(self.data.rows), self.seed, self.draws)

    def table(self, lab: Runner, defences: Mapping[str, Setting]) -> tuple[Results, dict[str, Measures]]:
        """A full audit's measures of each defence."""
        results = self._compare(lab, defences, attackers=ATTACKERS)
        return results, {
            name: {key: results.one(measure, defence=name, attacker=who) for key, (measure, who) in KEYS.items()}
            for name in defences
        }

    def duel(self, lab: Runner, setting: Setting) -> tuple[Results, dict[str, Measures]]:
        """No defence against one setting, under the attacker who confirms and the one who resubmits."""
        defences = {"none": (), "calibrated": setting}
        # Sending the very same text again gets nothing from a defence that does not draw.
        draws = replace(self.draws, vary=not is_random(setting, self.victim.model))
        wanted = ["clean", "query", "ACC under resubmission"]
        results = replace(self, draws=draws)._compare(lab, defences, attackers=CONFIRMING, measures=wanted)
        return results, {name: _measures(results.only(defence=name)) for name in defences}

    def _compare(self, lab: Runner, defences: Mapping[str, Setting], **options: Any) -> Results:
        options |= {"clean": len(self.data.rows), "draws": self.draws, "seed": self.seed}
        with warnings.catch_warnings(action="ignore", category=InvalidEvaluationWarning):  # the report has them
            return compare(lab, self.victim, self.data, defences, [self.recipe], self.n, **options)


def _measures(results: Results) -> Measures:
    names = {key: measure for key, (measure, who) in KEYS.items() if who == "query"} | DECISIVE
    found = {key: results.one(measure) for key, measure in names.items() if measure in set(results["measure"])}
    resent = found["accuracy_under_resubmission"].records  # they hold the transferred texts' answers already
    return found | {"asr_s": metrics.transfer_success(resent), "asr_m": metrics.resubmission_success(resent, TRIES)}
