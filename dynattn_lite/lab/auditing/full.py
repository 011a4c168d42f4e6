"""What `--full` adds to an audit: a calibrated setting, three rival defences, and two more attackers."""

import math
import warnings
from dataclasses import replace
from typing import Any

from ...defences import DefensiveDropout, DynamicAttention
from ..analysis.checks import InvalidEvaluationWarning
from ..analysis.results import Results
from ..contest import Contest, Runner, Setting
from ..data import OwnData
from ..experiments import Experiment
from ..studies import calibration
from ..studies.comparison import compare
from .duel import Duel, Outcome, examples_of
from .scores import CLEAN, Scores

ATTACKED_TEXTS, CLEAN_TEXTS = (
    100,
    500,
)  # an audit of fewer attacked texts is a trial, and its other parts shrink with it
_LEAST_CALIBRATION_TEXTS, _MOST_CALIBRATION_TEXTS = 300, 1000
_ATTACKERS: dict[str, dict[str, Any]] = {"query": {}, "averaging": {"draws": 4}}
# The keys of summary.json, each with its measure and its attacker.
_KEYS = {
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


def calibration_texts(max_drop: float) -> int:
    return min(max(calibration.texts_needed(max_drop), _LEAST_CALIBRATION_TEXTS), _MOST_CALIBRATION_TEXTS)


def border(distinct: int, max_drop: float) -> int:
    """How many texts are set aside to calibrate on. It ignores n, so raising n moves no text across it."""
    return min(calibration_texts(max_drop), max(distinct // 2, distinct - 2 * ATTACKED_TEXTS))


def scaled(size: int, n: int) -> int:
    """The size of one of the audit's parts, when n texts are attacked."""
    return math.ceil(size * min(1, n / ATTACKED_TEXTS))


def defences_around(calibrated: Setting) -> dict[str, Setting]:
    paper, dropout = DynamicAttention(), DefensiveDropout()
    return {"none": (), "paper": (paper,), "calibrated": calibrated, "dropout": (dropout,), "fusion": (paper, dropout)}


def experiments(duel: Duel, validation: OwnData) -> list[Experiment]:
    """The costly ones, for a forecast. It supposes that calibration stops halfway up each ladder."""
    victim, rungs = duel.before.victim, calibration.LADDERS[0]
    choosing = calibration.contest(victim, validation, duel.seed)
    found: list[Experiment] = [choosing.attack(calibration.ATTACK), *(choosing.predict((rung,)) for rung in rungs)]
    testing = Contest(victim, duel.sample.attacked, duel.sample.most, duel.sample.most, duel.seed)
    for defence in defences_around(duel.after.defence).values():
        for changes in _ATTACKERS.values():
            found.append(testing.attack(replace(duel.recipe, **changes), defence))
    return list(dict.fromkeys(found))


def compare_five(lab: Runner, duel: Duel) -> tuple[Results, Results]:
    """Each defence on the clean texts, and under both attackers."""
    victim, sample, defences = duel.before.victim, duel.sample, defences_around(duel.after.defence)
    options: dict[str, Any] = {"draws": duel.draws, "seed": duel.seed}
    measures = list(dict.fromkeys(measure for measure, _ in _KEYS.values()))
    with warnings.catch_warnings(action="ignore", category=InvalidEvaluationWarning):  # the report has them
        clean = compare(lab, victim, sample.clean, defences, [], len(sample.clean.rows), measures="clean", **options)
        options |= {"attackers": _ATTACKERS, "measures": measures}
        attacked = compare(lab, victim, sample.attacked, defences, [duel.recipe], sample.most, **options)
    return clean, attacked


def enter(outcome: Outcome, duel: Duel, clean: Results, attacked: Results) -> None:
    """Add `compare_five`'s results to those of the duel."""
    for name, defence in defences_around(duel.after.defence).items():
        scores = outcome.scores.setdefault(name, Scores(duel.sample))
        scores.put(CLEAN, scores.table.index, clean.one("ACC", defence=name))
        for key, (measure, attacker) in _KEYS.items():
            scores.put(key, duel.sample.places, attacked.one(measure, defence=name, attacker=attacker))
        if not defence:  # an undefended model meets every attacker alike, and the duel has those examples
            continue
        for attacker in _ATTACKERS:
            results = attacked.only(defence=name, attacker=attacker)
            searched, judged = results.one("ASR_Q").records, results.one("ASR_D").records
            outcome.examples += examples_of(duel.sample.attacked, searched, judged, defence=name, attacker=attacker)
    outcome.warnings += clean.problems() + attacked.problems()
