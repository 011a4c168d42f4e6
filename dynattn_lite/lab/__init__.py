"""The experiments' tools: data, victims, attacks, records and metrics."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # editors and type checkers read these, and `_HOMES` says the same to Python
    from . import metrics as metrics
    from .analysis.checks import ClassLossWarning as ClassLossWarning
    from .analysis.checks import InvalidEvaluationWarning as InvalidEvaluationWarning
    from .analysis.results import Results as Results
    from .attacks import Recipe as Recipe
    from .attacks import apply_edits as apply_edits
    from .attacks.engine.wrapper import TextAttackWrapper as TextAttackWrapper
    from .attacks.unpractised import Unpractised as Unpractised
    from .auditing.run import Audit as Audit
    from .auditing.run import audit as audit
    from .contest import Contest as Contest
    from .contest import Draws as Draws
    from .data import Data as Data
    from .data import lexicons as lexicons
    from .experiments import Attack as Attack
    from .experiments import Predict as Predict
    from .experiments import Replay as Replay
    from .metrics import Estimate as Estimate
    from .runner import Lab as Lab
    from .runner.stored import load_records as load_records
    from .serving import serve as serve
    from .studies.calibration import TooFewTextsWarning as TooFewTextsWarning
    from .studies.calibration import calibrate as calibrate
    from .studies.comparison import compare as compare
    from .studies.profiles import Profile as Profile
    from .studies.worst_cases import WorstCase as WorstCase
    from .studies.worst_cases import worst_case as worst_case
    from .victims import Victim as Victim
    from .victims import load_victim as load_victim
    from .victims.backdoors import POR as POR
    from .victims.backdoors import BadNets as BadNets
    from .victims.classifiers import one_output as one_output
    from .victims.harden import adversarial_copies as adversarial_copies
    from .victims.harden import harden as harden
    from .victims.hardening import FreeLB as FreeLB
    from .victims.hardening import Practice as Practice
    from .victims.hardening import Sampling as Sampling
    from .victims.hardening import Sparring as Sparring

# Each name is imported on first use, because TextAttack alone takes ten seconds and is optional.
_HOMES = {
    "Attack": ".experiments:Attack",
    "Audit": ".auditing.run:Audit",
    "BadNets": ".victims.backdoors:BadNets",
    "ClassLossWarning": ".analysis.checks:ClassLossWarning",
    "Contest": ".contest:Contest",
    "Data": ".data:Data",
    "Draws": ".contest:Draws",
    "Estimate": ".metrics:Estimate",
    "FreeLB": ".victims.hardening:FreeLB",
    "InvalidEvaluationWarning": ".analysis.checks:InvalidEvaluationWarning",
    "Lab": ".runner:Lab",
    "POR": ".victims.backdoors:POR",
    "Practice": ".victims.hardening:Practice",
    "Predict": ".experiments:Predict",
    "Profile": ".studies.profiles:Profile",
    "Recipe": ".attacks:Recipe",
    "Replay": ".experiments:Replay",
    "Results": ".analysis.results:Results",
    "Sampling": ".victims.hardening:Sampling",
    "Sparring": ".victims.hardening:Sparring",
    "TextAttackWrapper": ".attacks.engine.wrapper:TextAttackWrapper",
    "TooFewTextsWarning": ".studies.calibration:TooFewTextsWarning",
    "Unpractised": ".attacks.unpractised:Unpractised",
    "Victim": ".victims:Victim",
    "WorstCase": ".studies.worst_cases:WorstCase",
    "adversarial_copies": ".victims.harden:adversarial_copies",
    "apply_edits": ".attacks:apply_edits",
    "audit": ".auditing.run:audit",
    "calibrate": ".studies.calibration:calibrate",
    "compare": ".studies.comparison:compare",
    "harden": ".victims.harden:harden",
    "lexicons": ".data.lexicons",
    "load_records": ".runner.stored:load_records",
    "load_victim": ".victims:load_victim",
    "metrics": ".metrics",
    "one_output": ".victims.classifiers:one_output",
    "serve": ".serving:serve",
    "worst_case": ".studies.worst_cases:worst_case",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:  # or a type checker would accept any name at all

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return resolve_name(__name__ + _HOMES[name])
