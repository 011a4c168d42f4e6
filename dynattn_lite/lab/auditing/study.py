"""An audit: a model without a defence against the same model with it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...defences.recommended import FOR_CLASSIFIERS
from ..contest import Runner
from ..data import DataError, OwnData, shuffled
from ..data.userdata import Source
from ..runner.estimate import duration, forecast
from ..serving import Service
from ..studies import calibration
from ..support.validation import check_count
from ..victims import Victim
from ..victims.classifiers import one_output
from ..victims.store import load_victim
from . import attackers, folder, stopping, suitability
from . import full as full_audit
from .duel import Duel, Outcome, Subject
from .inputs import Inputs, read_inputs
from .report import Report
from .sample import Sample, affordable, by_class
from .terminal import tell
from .verdict import Verdict, check_labels, judge_defence

_FEWEST_TEXTS = 4
_CLEAN_PER_ATTACKED = 5  # in a trial


@dataclass(frozen=True)
class Audit:
    """The steps of `audit`, for a notebook with a lab of its own: ``Audit.of(model, data).run(lab)``."""

    inputs: Inputs
    duel: Duel
    attack: str
    only: list[int]  # the classes to attack, or none for all
    max_drop: float
    validation: OwnData | None  # the texts that a full audit calibrates on
    distinct: int

    @classmethod
    def of(
        cls,
        model: str | Path,
        data: Source | None = None,
        *,
        full: bool = False,
        attack: str | None = None,
        lexicon: str | None = None,
        only_class: str | int | Iterable[str | int] = (),
        n: int | None = None,
        seed: int = 0,
        max_drop: float = 0.01,
        dry_run: bool = False,
        **reading: Any,
    ) -> Audit:
        """Read the texts and split them. The arguments are those of `audit`."""
        attack = str(attack or ("greedy" if full else "quick")).lower()
        recipe = attackers.recipe_for(attack, lexicon)
        if n is not None:
            check_count("n", n)
        check_count("seed", seed, least=0)
        calibration.check_max_drop(max_drop)
        inputs = read_inputs(model, data, **reading)
        if inputs.obstacles and not dry_run:
            raise ValueError(inputs.obstacles[0])
        only = inputs.labels_named(only_class)

        texts, needed = shuffled(inputs.texts(), int(seed)), calibration.texts_needed(max_drop)
        distinct, classes = len(texts), len(only or by_class(texts))
        if distinct < (1 if dry_run else _FEWEST_TEXTS):
            raise DataError(f"too few texts to tell: {inputs.source} has {distinct} distinct ones, of {needed} needed")
        validation = None
        if full:
            n = int(n or max(full_audit.ATTACKED_TEXTS, stopping.least_texts(classes)))
            border, keep = full_audit.border(distinct, max_drop), full_audit.calibration_texts(max_drop)
            validation = inputs.as_data(texts[:border], "validation", keep=full_audit.scaled(keep, n))
            texts, clean = texts[border:], full_audit.scaled(full_audit.CLEAN_TEXTS, n)
        else:
            clean, most = affordable(inputs, texts, classes)
            n, clean = int(n or most), max(clean, needed)
            if n < stopping.LEAST_TEXTS:
                clean = _CLEAN_PER_ATTACKED * n
        sample = Sample.draw(inputs, texts, clean=clean, n=n, only=only)

        victim = Victim(inputs.model)
        if inputs.output and not dry_run:
            victim = Victim(one_output(inputs.model, inputs.output))
        defended = Subject("calibrated", victim, inputs.stored or (FOR_CLASSIFIERS,))
        duel = Duel(before=Subject("none", victim), after=defended, sample=sample, recipe=recipe, seed=int(seed))
        return cls(
            inputs=inputs,
            duel=duel,
            attack=attack,
            only=only,
            max_drop=float(max_drop),
            validation=validation,
            distinct=distinct,
        )

    @property
    def notes(self) -> list[str]:
        """How the texts were read and split."""
        notes = list(self.inputs.notes)
        if self.inputs.stored and self.validation:
            notes.append("The model comes with a defence on. A full audit calibrates anew.")
        elif self.inputs.stored:
            notes.append("The model comes with a defence on. It is audited, in place of the default setting.")
            notes.append("To leave that defence off, open the model with dynattn_lite.load_undefended.")
        notes += self.inputs.repeats(self.distinct)
        if self.validation:
            notes.append(f"{len(self.validation.rows):,} texts calibrate the setting, and are used for nothing else.")
        return notes + self.duel.sample.notes()

    @property
    def shortage(self) -> str | None:
        """What a decision needs and this audit lacks, if anything."""
        sample, needed = self.duel.sample, calibration.texts_needed(self.max_drop)
        measured, in_all, least = sample.typical, max(needed, sample.least), sample.least
        if self.validation:
            wanted = full_audit.calibration_texts(self.max_drop)
            measured, needed = len(self.validation.rows), min(needed, wanted)
            in_all = max(needed + min(needed, 2 * full_audit.ATTACKED_TEXTS), 2 * least)
            least = max(least, math.ceil(full_audit.ATTACKED_TEXTS * needed / wanted))
        # Repeats are left out, and a few of them should not turn enough texts into too few.
        bounds_the_cost = measured >= 0.95 * needed
        if bounds_the_cost and sample.most >= sample.least and not sample.shortage():
            return None
        if self.distinct < in_all:
            limit = calibration.in_points(self.max_drop)
            return (
                f"With a limit of {limit}, an audit needs {in_all:,} distinct texts, and there are {self.distinct:,}."
            )
        return sample.shortage() or f"This is a trial: a decision needs an --n of {least} or more."

    def describe(self, jobs: int) -> dict[str, Any]:
        """What a dry run prints."""
        sample, warnings = self.duel.sample, [*self.inputs.obstacles, *self.inputs.warnings]
        if self.shortage:
            warnings.append(self.shortage)
        calibrating = len(self.validation.rows) if self.validation else 0
        return {
            **self.inputs.describe(),
            **self.inputs.preview(),
            "notes": self.notes,
            "warnings": warnings,
            "split": {"calibration": calibrating, "accuracy": len(sample.clean.rows), "attacked": sample.most},
            "enough_texts": not self.shortage,
            "time": f"very roughly {duration(self.seconds(jobs))}",
        }

    def identity(self) -> dict[str, Any]:
        """What must not change within one output folder."""
        kind = "full" if self.validation else "default"
        return folder.identity(kind, self.inputs, self.duel) | {"max_drop": self.max_drop, "classes": self.only}

    def seconds(self, jobs: int) -> float:
        """From nothing, if every text is attacked once."""
        experiments = self.duel.experiments(self.duel.sample.most)
        if self.validation:
            experiments += full_audit.experiments(self.duel, self.validation)
        return forecast(list(dict.fromkeys(experiments)), jobs)

    def try_model(self) -> None:
        """Raise now, before anything is recorded, if the model cannot be loaded or defended."""
        service = Service(*load_victim(self.duel.after.victim))
        with service.defended(self.duel.after.defence):
            service.ask([row.text for row in self.duel.sample.clean.rows[:2]])

    def run(self, lab: Runner) -> Report:
        """Measure, and decide. The lab keeps every record, so a second call measures nothing."""
        duel, shortage = self.duel, self.shortage
        if shortage:
            tell(f"Warning: too few texts to recommend the defence. {shortage}")
        tell("Checking the model and the labels")
        clean = lab.run({"clean": duel.clean(duel.before)})["clean"]
        swapped, warnings = suitability.check(self.inputs, duel.sample, clean)

        calibrated, rivals = None, None
        if self.validation:
            tell("Calibrating")
            calibrated = calibration.search(lab, duel.before.victim, self.validation, self.max_drop, duel.seed)
            if calibrated.doubts:
                warnings.append(f"Calibration had too few texts: {'; '.join(calibrated.doubts)}.")
            duel = replace(duel, after=duel.after._replace(defence=(calibrated.best.setting,)), stops_early=False)
            tell("Comparing five defences")
            rivals = full_audit.compare_five(lab, duel)

        def judge(outcome: Outcome, last: bool) -> Verdict | None:
            if rivals:
                full_audit.enter(outcome, duel, *rivals)
            if swapped:
                return check_labels(swapped)
            evidence = duel.evidence(outcome, max_drop=self.max_drop, shortage=shortage, last=last)
            none_affordable = bool(calibrated and not calibrated.best.affordable)
            return judge_defence(evidence, full=bool(calibrated), none_affordable=none_affordable)

        outcome, verdict = duel.decide(lab, judge)
        return Report(
            inputs=self.inputs,
            duel=duel,
            outcome=outcome,
            verdict=verdict,
            attack=self.attack,
            max_drop=self.max_drop,
            warnings=list(dict.fromkeys(warnings + outcome.warnings)),
            notes=self.notes,
            calibration=calibrated,
        )
