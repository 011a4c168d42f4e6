"""An audit's course: calibrate on one part of the texts, and evaluate on another."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...defences import DynamicAttention
from ..attacks import Recipe
from ..data import DataError, Text
from ..data.held import OwnData, shuffled
from ..experiments.base import Experiment
from ..runner import Lab
from ..runner.former_records import paths_in
from ..serving import Service
from ..serving.versions import version_of
from ..studies import calibration
from ..support.keys import describe, digest
from ..victims import Victim
from ..victims.store import load_victim
from . import suitability
from .evaluation import ATTACKERS, Evaluation, defences_around, measures
from .findings import Findings
from .inputs import Inputs
from .verdict import Verdict, judge

_LEAST_TEXTS = 4
_MOST_CALIBRATION_TEXTS = 1000
_FULL_SIZE = 100  # an audit of fewer attacked texts is a trial, and its other parts shrink with it


@dataclass(frozen=True)
class Study:
    inputs: Inputs
    validation: OwnData
    evaluation: Evaluation
    max_drop: float
    notes: list[str]

    @classmethod
    def of(cls, inputs: Inputs, recipe: Recipe, n: int, seed: int, max_drop: float) -> Study:
        if inputs.tokenizer is None:
            raise ValueError(f"{inputs.model} has no tokenizer that loads: save one beside the model")
        texts = shuffled(inputs.texts(), seed)
        if len(texts) < _LEAST_TEXTS:
            raise DataError(f"too few texts to tell: {inputs.source} has {len(texts)} distinct ones")

        def part(rows: list[Text], split: str, size: int) -> OwnData:
            data = OwnData.of(rows, inputs.classes, split, size)
            return replace(data, rows=tuple(map(inputs.within_length, data.rows)))

        # The border does not depend on n, so raising n moves no text across it.
        wanted = min(max(300, calibration.texts_needed(max_drop)), _MOST_CALIBRATION_TEXTS)
        border = min(wanted, max(len(texts) // 2, len(texts) - 2 * _FULL_SIZE))
        scale = min(1, n / _FULL_SIZE)
        validation = part(texts[:border], "validation", math.ceil(wanted * scale))
        test = part(texts[border:], "test", max(n, math.ceil(500 * scale)))
        notes = list(inputs.notes)
        if repeats := len(inputs.file.texts) - len(texts):
            notes.append(f"Rows left out because they repeat another's text: {repeats:,}. The commonest label wins.")
        if n > len(test.rows):
            notes.append(f"Only {len(test.rows)} texts are left after calibration, so fewer than {n} are attacked.")
        if len(set(inputs.file.labels)) == 1:
            notes.append("Every text has the same label, so the accuracy says nothing of the other classes.")
        notes.append(f"{len(validation.rows)} texts calibrate, and {len(test.rows)} others measure accuracy.")
        evaluation = Evaluation(Victim(inputs.model), test, recipe, min(n, len(test.rows)), seed)
        return cls(inputs, validation, evaluation, max_drop, notes)

    def identity(self) -> dict[str, Any]:
        """What must not change within one output folder. `n` may."""
        victim = self.evaluation.victim
        return {
            "model": digest(victim, version_of(victim.model)),
            "data": digest(sorted(self.inputs.texts())),
            "attack": digest(self.evaluation.recipe),
            "seed": self.evaluation.seed,
            "max_drop": self.max_drop,
        }

    def former_models(self, out: Path) -> list[str]:
        """The identities that the model had when they held its folder's path, here or where its records were made."""
        if not (victim := self.evaluation.victim).is_folder:
            return []
        version = version_of(victim.model, whole_folder=True)
        places = {victim.model, *paths_in(out / "records")}
        return [digest(describe(victim) | {"model": place}, version) for place in places]

    def typical_experiments(self) -> list[Experiment]:
        """Those of a run whose calibration stops halfway up each ladder, for a forecast."""
        test, recipe = self.evaluation.contest, self.evaluation.recipe
        choosing, rungs = calibration.contest(test.victim, self.validation, test.seed), calibration.LADDERS[0]
        wanted: list[Experiment] = [choosing.attack(calibration.ATTACK), *(choosing.predict((each,)) for each in rungs)]
        for defence in defences_around(rungs[0]).values():
            attacks = {test.attack(replace(recipe, **changes), defence) for changes in ATTACKERS.values()}
            wanted += [test.predict(defence), *attacks]
        return wanted

    def try_model(self) -> None:
        """Raise now, before anything is recorded, if the model cannot be loaded or defended."""
        service = Service(*load_victim(self.evaluation.victim))
        with service.defended((DynamicAttention(),)):
            service.ask([text for text, _ in self.validation.rows[:2]])

    def run(self, lab: Lab) -> Findings:
        evaluation = self.evaluation
        tell("[1/3] Checking the model and the labels")
        first = lab.run(evaluation.contest.predict())
        label_map: dict[str, int | str] = {**self.inputs.skipped, **self.inputs.file.label_map}
        if swapped := suitability.swapped_labels(first, label_map, len(self.inputs.classes)):
            tell(f"Warning: {swapped} If so, stop now.")
        doubts = suitability.doubts(first, self.validation.rows, evaluation.data.rows, evaluation.n)
        warnings = [*self.inputs.warnings, *doubts]
        for warning in warnings:
            tell(f"Warning: {warning}")
        tell("[2/3] Calibrating")
        chosen = calibration.search(lab, evaluation.victim, self.validation, self.max_drop, evaluation.seed)
        tell(f"[3/3] Attacking {evaluation.n} texts under each defence")
        defences = defences_around(chosen.best.setting)
        results = evaluation.run(lab, defences)
        found = {name: measures(results, name) for name in defences}
        verdict = judge(found["none"], found["calibrated"], chosen, self.max_drop)
        if swapped:
            verdict = Verdict("check_labels", [swapped, "Until they are right, the figures below mean little."])
        if chosen.doubts:
            warnings.append(f"Calibration had too few texts to tell: {'; '.join(chosen.doubts)}.")
        warnings += results.problems()
        return Findings(
            self.inputs, evaluation, chosen, self.max_drop, defences, results, found, verdict, warnings, self.notes
        )


def tell(sentence: str) -> None:
    print(sentence, file=sys.stderr, flush=True)
