"""The experiments' tools: data, victims, attacks, records and metrics."""

from importlib import import_module
from typing import Any

# Each name is imported on first use, because TextAttack alone takes ten seconds and is optional.
_HOMES = {
    "Attack": "experiments",
    "Data": "data",
    "Estimate": "metrics",
    "Lab": "runner",
    "Predict": "experiments",
    "Profile": "studies.profiles",
    "Proofreader": "variants.proofreading",
    "Recipe": "attacks",
    "Replay": "experiments",
    "TextAttackWrapper": "attacks.engine.wrapper",
    "TooFewTextsWarning": "studies.calibration",
    "Victim": "victims",
    "apply_edits": "attacks",
    "audit": "auditing.run",
    "calibrate": "studies.calibration",
    "load_victim": "victims",
    "metrics": None,
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f".{_HOMES[name] or name}", __name__)
    return getattr(module, name) if _HOMES[name] else module
