"""An audit's course: which texts do what, and then the measuring."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, TextIO

import pandas as pd

from ...defences.recommended import FOR_CLASSIFIERS
from ..contest import PAPER_DRAWS, Setting
from ..data import DataError, Text
from ..data.held import OwnData, shuffled
from ..experiments.base import Experiment
from ..runner import Lab
from ..runner.estimate import duration, forecast
from ..serving import Service
from ..serving.versions import version_of
from ..studies import calibration
from ..support.keys import digest
from ..support.validation import check_count
from ..victims import Victim
from ..victims.classifiers import one_output
from ..victims.store import load_victim
from . import attack as quick
from . import stopping, suitability
from .evaluation import ATTACKERS, QUICK_DRAWS, Evaluation, defences_around
from .inputs import Inputs, read_inputs
from .report import Report, printable
from .verdict import Verdict, judge

_LEAST_TEXTS = 4
_MOST_CALIBRATION_TEXTS = _MOST_CLEAN_TEXTS = 1000
_FULL_SIZE = 100  # a full audit of fewer attacked texts is a trial, and its other parts shrink with it
_CLEAN_PER_ATTACKED = 5
# The words that the default audit has the model read, at the worst. They set its time, whatever the texts' length.
_CLEAN_WORDS, _ATTACK_WORDS = 180_000, 1_800_000
_ASCII = str.maketrans({"−": "-", "–": "-", "β": "beta"})


@dataclass(frozen=True)
class Audit:
    """The steps of `audit`, for a notebook with a lab of its own: ``Audit.of(model, data).run(lab)``."""

    inputs: Inputs
    validation: OwnData  # empty unless the audit is a full one
    evaluation: Evaluation
    max_drop: float
    full: bool
    distinct: int

    @classmethod
    def of(
        cls,
        model: str | Path,
        data: str | Path | None = None,
        *,
        full: bool = False,
        attack: str | None = None,
        lexicon: str | None = None,
        n: int | None = None,
        seed: int = 0,
        max_drop: float = 0.01,
        dry_run: bool = False,
        **reading: Any,
    ) -> Audit:
        """Read the texts and split them. The arguments are those of `audit`."""
        recipe = quick.recipe_for(attack or ("pwws" if full else "quick"), lexicon)
        check_count("n", 1 if n is None else n)
        check_count("seed", seed, least=0)
        calibration.check_max_drop(max_drop)
        inputs = read_inputs(model, data, **reading)
        texts, needed = shuffled(inputs.texts(), int(seed)), calibration.texts_needed(max_drop)
        if inputs.obstacles and not dry_run:
            raise ValueError(inputs.obstacles[0])
        if len(texts) < (1 if dry_run else _LEAST_TEXTS):
            raise DataError(
                f"too few texts to tell: {inputs.source} has {len(texts)} distinct ones, of {needed} needed"
            )

        def part(rows: list[Text], split: str, size: int) -> OwnData:
            data = OwnData.of(rows, inputs.classes, split, size)
            return replace(data, rows=tuple(map(inputs.within_length, data.rows)))

        if full:  # the border does not depend on n, so raising n moves no text across it
            n, wanted = int(n or _FULL_SIZE), _calibration_texts(needed)
            border, scale = min(wanted, max(len(texts) // 2, len(texts) - 2 * _FULL_SIZE)), min(1, n / _FULL_SIZE)
            choosing, clean = math.ceil(wanted * scale), math.ceil(_CLEAN_PER_ATTACKED * _FULL_SIZE * scale)
        else:
            words = fmean(map(_words, part(texts, "test", stopping.MOST_TEXTS).rows))
            affordable = int(_ATTACK_WORDS / (quick.PASSES * words))
            n = int(n or min(max(affordable, stopping.LEAST_TEXTS), stopping.MOST_TEXTS))
            clean = max(needed, min(int(_CLEAN_WORDS / (1 + QUICK_DRAWS.clean) / words), _MOST_CLEAN_TEXTS))
            border, choosing, clean = 0, 0, clean if n >= stopping.LEAST_TEXTS else _CLEAN_PER_ATTACKED * n
        validation, test = part(texts[:border], "validation", choosing), part(texts[border:], "test", max(n, clean))
        victim = Victim(one_output(inputs.model, inputs.output) if inputs.output and not dry_run else inputs.model)
        sizes = min(n, len(test.rows)), int(seed), PAPER_DRAWS if full else QUICK_DRAWS
        return cls(inputs, validation, Evaluation(victim, test, recipe, *sizes), float(max_drop), full, len(texts))

    @property
    def setting(self) -> Setting:
        """What the default audit tests."""
        return self.inputs.stored or (FOR_CLASSIFIERS,)

    @property
    def notes(self) -> list[str]:
        """How the texts were read and split, and what is left untested."""
        inputs, test, n = self.inputs, self.evaluation.data.rows, self.evaluation.n
        notes = list(inputs.notes)
        if inputs.stored:
            what = "A full audit calibrates anew" if self.full else "It is audited, in place of the default setting"
            notes.append(f"The model comes with a defence on. {what}.")
        if repeats := len(inputs.file.texts) - self.distinct:
            notes.append(f"Rows left out because they repeat another's text: {repeats:,}. The commonest label wins.")
        if len(set(inputs.file.labels)) == 1:
            notes.append("Every text has the same label, so the accuracy says nothing of the other classes.")
        others = (
            f"{len(self.validation.rows)} texts calibrate, {len(test)} others" if self.full else f"{len(test):,} texts"
        )
        notes.append(f"{others} measure accuracy, and {'' if self.full else 'at most '}{n} of those are attacked.")
        if isinstance(self.evaluation.recipe, quick.Quick):
            notes.append(quick.untested([row.text for row in test[:n]]))
        if not self.full and stopping.LEAST_TEXTS <= n < stopping.MOST_TEXTS:
            notes.append(f"With {n} texts in place of {stopping.MOST_TEXTS}, a real gain is more easily missed.")
        return notes

    @property
    def shortage(self) -> str | None:
        """What a decision needs and this audit lacks, if anything."""
        needed, least = calibration.texts_needed(self.max_drop), stopping.LEAST_TEXTS
        in_all, measured = max(needed, least), self.evaluation.data.rows
        if self.full:
            wanted, needed, measured = (
                _calibration_texts(needed),
                min(needed, _MOST_CALIBRATION_TEXTS),
                self.validation.rows,
            )
            in_all = max(needed + min(needed, 2 * _FULL_SIZE), 2 * least)
        # Repeats are left out, and a few of them should not turn enough texts into too few.
        if self.evaluation.n >= least and len(measured) >= 0.95 * needed:
            return None
        if self.distinct < in_all:
            limit = calibration.in_points(self.max_drop)
            return (
                f"With a limit of {limit}, an audit needs {in_all:,} distinct texts, and there are {self.distinct:,}."
            )
        least = max(least, math.ceil(_FULL_SIZE * needed / wanted)) if self.full else least
        return f"This is a trial: an audit needs an --n of {least} or more, and this one has {self.evaluation.n}."

    def describe(self, jobs: int) -> dict[str, Any]:
        """What a dry run prints."""
        read, test = self.inputs.describe(), self.evaluation
        split = {"calibration": len(self.validation.rows), "accuracy": len(test.data.rows), "attacked": test.n}
        read["warnings"] += [self.shortage] * bool(self.shortage)
        time = f"very roughly {duration(self.seconds(jobs))}"
        return read | {"notes": self.notes, "split": split, "enough_texts": not self.shortage, "time": time}

    def identity(self) -> dict[str, Any]:
        """What must not change within one output folder. `n` may."""
        victim = self.evaluation.victim
        return {
            "model": digest(victim, version_of(victim.model)),
            "data": digest(sorted(self.inputs.texts())),
            "attack": digest(self.evaluation.recipe),
            "seed": self.evaluation.seed,
            "max_drop": self.max_drop,
        } | ({} if self.full else {"kind": "default"})

    def seconds(self, jobs: int) -> float:
        """From nothing, if every text is attacked and calibration stops halfway up each ladder."""
        test, recipe, rungs = self.evaluation.contest, self.evaluation.recipe, calibration.LADDERS[0]
        wanted: list[Experiment] = []
        if self.validation.rows:
            choosing = calibration.contest(test.victim, self.validation, test.seed)
            wanted += [choosing.attack(calibration.ATTACK), *(choosing.predict((each,)) for each in rungs)]
        attackers: list[dict[str, Any]] = list(ATTACKERS.values()) if self.full else [{}]
        for defence in defences_around(rungs[0]).values() if self.full else [(), self.setting]:
            wanted.append(test.predict(defence))
            for attack in {test.attack(replace(recipe, **changes), defence) for changes in attackers}:
                passes = replace(test.predict(), n=test.n, draws=quick.PASSES // 2 * attack.recipe.draws)
                wanted.append(passes if isinstance(recipe, quick.Quick) else attack)
        return forecast(wanted, jobs)

    def try_model(self) -> None:
        """Raise now, before anything is recorded, if the model cannot be loaded or defended."""
        service = Service(*load_victim(self.evaluation.victim))
        with service.defended(self.setting):
            service.ask([row.text for row in self.evaluation.data.rows[:2]])

    def run(self, lab: Lab) -> Report:
        """Measure, and decide. The lab keeps every record, so a second call measures nothing."""
        evaluation, shortage = self.evaluation, self.shortage
        if shortage:
            tell(f"Warning: too few texts to recommend the defence. {shortage}")
        tell("Checking the model and the labels")
        first = lab.run(evaluation.contest.predict())
        label_map: dict[str, int | str] = {**self.inputs.skipped, **self.inputs.file.label_map}
        if swapped := suitability.swapped_labels(first, label_map, len(self.inputs.classes)):
            tell(f"Warning: {swapped} If so, stop now.")
        doubts = suitability.doubts(first, self.validation.rows, evaluation.data.rows, evaluation.n)
        warnings = [*self.inputs.warnings, *doubts]
        for warning in warnings:
            tell(f"Warning: {warning}")
        chosen, defences = None, {"none": (), "calibrated": self.setting}
        if self.full:
            tell("Calibrating")
            chosen = calibration.search(lab, evaluation.victim, self.validation, self.max_drop, evaluation.seed)
            defences = defences_around(chosen.best.setting)
            warnings += [f"Calibration had too few texts: {'; '.join(chosen.doubts)}."] * bool(chosen.doubts)
        for n in [evaluation.n] if self.full else stopping.looks(evaluation.n):
            tell(f"Attacking {n} texts")
            look = replace(evaluation, n=n)
            table, found = look.table(lab, defences) if self.full else (None, {})
            results, duel = look.duel(lab, defences["calibrated"])
            for name, measures in duel.items():  # in a full audit, the query attack is the one that believes
                found[name] = measures | found.get(name, {})
            verdict = judge(found["none"], found["calibrated"], self.max_drop, shortage, chosen, n == evaluation.n)
            if swapped:
                reasons = [swapped, "Until they are right, the figures below mean little."]
                verdict = Verdict("check_labels", reasons, "Correct the labels, and audit again with a new --out.")
            if verdict:
                break
        assert verdict is not None
        everything: Any = pd.concat([table, results])
        about = self.inputs, look, evaluation.n, chosen, self.max_drop, defences
        return Report(*about, everything, found, verdict, warnings + everything.problems(), self.notes)


def _calibration_texts(needed: int) -> int:
    return min(max(300, needed), _MOST_CALIBRATION_TEXTS)


def _words(row: Text) -> int:
    return max(1, len(f"{row.first or ''} {row.text}".split()))


def tell(sentences: str, stream: TextIO | None = None) -> None:
    """Print on any terminal, by default as progress."""
    stream = stream or sys.stderr
    encoding, text = stream.encoding or "utf-8", printable(sentences).translate(_ASCII)
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
