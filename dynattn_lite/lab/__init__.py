"""The experiments' tools: data, victims, attacks, records and metrics."""

from importlib import import_module
from typing import Any

# Each name is imported on first use, because TextAttack alone takes ten seconds and is optional.
_MODULES = {
    "analysis.checks": "InvalidEvaluationWarning",
    "analysis.results": "Results",
    "attacks": "Recipe apply_edits",
    "attacks.engine.wrapper": "TextAttackWrapper",
    "attacks.unpractised": "Unpractised",
    "auditing.run": "Audit audit",
    "contest": "Contest Draws",
    "data": "Data lexicons",
    "experiments": "Attack Predict Replay",
    "metrics": "Estimate",
    "runner": "Lab",
    "serving": "serve",
    "studies.calibration": "TooFewTextsWarning calibrate",
    "studies.comparison": "compare",
    "studies.profiles": "Profile",
    "variants.proofreading": "Proofreader",
    "victims": "Victim load_victim",
    "victims.backdoors": "BadNets POR",
    "victims.classifiers": "one_output",
    "victims.harden": "harden",
    "victims.hardening": "Practice Sampling Sparring",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()} | {"metrics": ""}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f".{_HOMES[name] or name}", __name__)
    return getattr(module, name) if _HOMES[name] else module
