"""`dynattn harden`: train a model, and compare it before and after on held-out texts."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..data import Text
from ..data.userdata import Source
from ..runner import Lab
from ..serving import models
from ..studies import calibration
from ..support.keys import digest
from ..victims import Victim
from ..victims.harden import harden
from . import attackers, folder, suitability
from .duel import Duel, Outcome, Subject
from .holdout import split_one_file, split_two_files
from .inputs import Inputs, holds_a_model, read_inputs
from .report import Report
from .terminal import tell
from .verdict import Verdict, judge_hardening

WORK = "audit"  # the subfolder for all but the model and its report, since a stray file would count as the model's


def harden_and_report(
    model: str | Path,
    data: Source,
    *,
    out: Path,
    held_out: Source | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    n: int | None = None,
    max_drop: float = 0.01,
    seed: int = 0,
    jobs: int = 1,
    **reading: Any,
) -> dict[str, Any]:
    """Write the hardened model and its report into `out`, and return the summary. A second call resumes.

    The report's texts come from `held_out`, or else from `data`. `reading` applies to both.
    """
    calibration.check_max_drop(max_drop)
    inputs, out = read_inputs(model, data, **reading), Path(out).expanduser()
    _check_model(inputs)
    _check_folder(out, inputs)
    if held_out is None:
        test_inputs = inputs
        training, sample, notes, shortage = split_one_file(inputs, n=n, seed=seed)
    else:
        test_inputs = read_inputs(model, held_out, **reading)
        _check_model(test_inputs)
        training, sample, notes, shortage = split_two_files(inputs, test_inputs, n=n, seed=seed)

    original = Subject("original", Victim(inputs.model))
    recipe = attackers.patient(attackers.recipe_for("quick", None))
    duel = Duel(before=original, after=original, sample=sample, recipe=recipe, seed=seed, takes_worst_case=True)
    identity = folder.identity("harden", test_inputs, duel)
    identity |= {"training texts": digest(training), "epochs": epochs, "learning rate": learning_rate}
    with folder.claimed(out / WORK, identity), closing(Lab(out / WORK, jobs=jobs, fresh=True)) as lab:
        tell("\n".join(notes))
        if shortage:
            tell(f"Warning: too few texts to judge the result. {shortage}")
        tell("Checking the model and the labels")
        swapped, warnings = suitability.check(test_inputs, sample, lab.run(duel.clean(original)))
        if swapped:
            raise ValueError("the labels look swapped, so training would ruin the model")
        if not holds_a_model(out):
            lab.close()  # training needs the workers' memory
            tell("Training. Stop at any time; a re-run resumes.")
            _train(inputs, training, out, seed=seed, epochs=epochs, learning_rate=learning_rate)
        duel = replace(duel, after=Subject("hardened", Victim(str(out.resolve()))))

        def judge(outcome: Outcome, last: bool) -> Verdict | None:
            evidence = duel.evidence(outcome, max_drop=max_drop, shortage=shortage, last=last)
            return judge_hardening(evidence, new_texts=held_out is not None)

        outcome, verdict = duel.decide(lab, judge)
        report = Report(
            inputs=test_inputs,
            duel=duel,
            outcome=outcome,
            verdict=verdict,
            attack="greedy",
            max_drop=max_drop,
            warnings=warnings + outcome.warnings,
            notes=notes,
        )
        return report.write(out, page=Path("report.html"), tables=Path(WORK))


def _check_model(inputs: Inputs) -> None:
    if inputs.obstacles:
        raise ValueError(inputs.obstacles[0])
    if inputs.stored:
        raise ValueError("the model was saved with a defence: open it with load_undefended, save that, and harden it")
    if inputs.file.first_texts:
        raise ValueError("harden takes single texts, and these are pairs")
    if inputs.classes != models.outputs_of(models.read_config(inputs.model)):
        raise ValueError("harden needs a model that chooses one of two or more classes")


def _check_folder(out: Path, inputs: Inputs) -> None:
    """Only a new folder or this command's own is written to, so no model and no file of texts can be overwritten."""
    if out.resolve().is_relative_to(inputs.model):
        raise ValueError("the output folder is the model's own, or inside it: choose another --out")
    if out.is_file():
        raise ValueError(f"the output folder {out} is a file: choose another --out")
    others = [path for path in out.glob("*") if path.name != WORK]
    if others and not (out / WORK / folder.IDENTITY).exists():
        raise ValueError(f"{out} already holds {others[0].name}: choose a new or empty folder for --out")


def _train(inputs: Inputs, texts: Sequence[Text], out: Path, **options: Any) -> None:
    model, tokenizer = models.load_classifier(inputs.model)
    harden(model, tokenizer, texts, checkpoint=out / WORK / "training", **options)
    with TemporaryDirectory(dir=out / WORK) as place:
        model.save_pretrained(place)
        # The configuration comes last, because it is the sign that the whole model is there.
        for file in sorted(Path(place).iterdir(), key=lambda file: file.name == "config.json"):
            file.replace(out / file.name)
