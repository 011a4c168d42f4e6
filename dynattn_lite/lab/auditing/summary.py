"""The findings as summary.json. Its keys are a stored format, so none may go."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from ...defences import DynamicAttention
from ..metrics import Estimate
from ..support import hardware
from .findings import Findings
from .scores import MEASURES, Scores

FORMAT = 1  # of summary.json
_AUDITED = ("none", "paper", "calibrated", "dropout", "fusion")
_RETIRED_OPTIONS = {"unnoticed": None, "misspell": False}  # of an attack: the format keeps their keys


def summary_of(report: Findings) -> dict[str, Any]:
    duel, verdict, classes = report.duel, report.verdict, report.before.classes
    scores = report.outcome.scores
    if report.is_audit:  # every defence has its keys, measured or not
        scores = dict.fromkeys(_AUDITED, Scores(duel.sample)) | scores
    settings = [asdict(each) for each in duel.after.defence if isinstance(each, DynamicAttention)]
    trials = []
    for trial in report.calibration.trials if report.calibration else ():
        figures = _as_json({"accuracy_change": trial.change, "asr_s": trial.fooled})
        trials.append({"setting": asdict(trial.setting), "affordable": trial.affordable, **figures})
    return {
        "format": FORMAT,
        "exposure": report.exposure,
        "attacker": report.attacker,
        "recommendation": {
            "verdict": verdict.name,
            "text": verdict.headline,
            "reasons": verdict.reasons,
            "next_step": verdict.next_step,
            "budget": report.outcome.budget,
        },
        "n": report.n,
        "n_at_most": duel.sample.most,
        "full": bool(report.calibration),
        "model": report.inputs.model_name,
        "data": {"source": report.inputs.source, **report.inputs.describe()},
        "attack": _RETIRED_OPTIONS | asdict(duel.recipe) | {"name": report.attack},
        "seed": duel.seed,
        "max_drop": report.max_drop,
        "warnings": report.warnings,
        "notes": report.notes,
        "setting": next(iter(settings), None),
        "defences": {name: _with_classes(each.estimate, classes) for name, each in scores.items()},
        "changes": _with_classes(partial(report.after.change, before=report.before), classes),
        "calibration": trials,
        "precision": report.precision,
        "devices": report.devices,
        "versions": hardware.versions(),
    }


def _with_classes(estimate: Callable[..., Estimate], classes: Mapping[int, str]) -> dict[str, Any]:
    """Every measure over all classes, and the same keys for each class."""

    def figures(label: int | None) -> dict[str, Any]:
        return _as_json({key: estimate(key, label=label) for key in MEASURES})

    return figures(None) | {"by_class": {name: figures(label) for label, name in classes.items()}}


def _as_json(measures: Mapping[str, Estimate]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, each in measures.items():
        values[name] = each.value if each.n else None
        values[f"{name}_interval"] = None if math.isnan(each.low) else [each.low, each.high]
    return values | {"texts": {name: each.n for name, each in measures.items()}}
