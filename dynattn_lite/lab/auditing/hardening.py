"""`dynattn harden`: hold texts out, train, and compare the model before and after."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..data import DataError, Text, shuffled
from ..data.userdata import Source
from ..runner import Lab
from ..serving import models
from ..studies import calibration
from ..support.keys import digest
from ..victims import Victim
from ..victims.harden import harden
from . import attackers, folder, stopping, suitability
from .duel import Duel, Outcome, Subject
from .inputs import Inputs, holds_a_model, read_inputs
from .report import Report
from .sample import Sample, affordable, by_class
from .terminal import tell
from .verdict import Verdict, judge_hardening

WORK = "audit"  # the subfolder for all but the model and its report, since a stray file would count as the model's
_ONE_IN = 5  # at most one in so many texts of each class is held out


def harden_and_report(
    model: str | Path,
    data: Source,
    *,
    out: Path,
    epochs: int | None = None,
    learning_rate: float | None = None,
    n: int | None = None,
    max_drop: float = 0.01,
    seed: int = 0,
    jobs: int = 1,
    **reading: Any,
) -> dict[str, Any]:
    """Write the hardened model and its report into `out`, and return the summary. A second call resumes."""
    calibration.check_max_drop(max_drop)
    inputs, out = read_inputs(model, data, **reading), Path(out).expanduser()
    _check_model(inputs)
    _check_folder(out, inputs)
    texts = shuffled(inputs.texts(), seed)
    sample, training = _split(inputs, texts, n)
    notes = [*inputs.notes, *inputs.repeats(len(texts))]
    notes += [f"The model is trained on {len(training):,} texts, and tested on others.", *sample.notes()]
    shortage = _shortage(sample)

    original = Subject("original", Victim(inputs.model))
    recipe = attackers.patient(attackers.recipe_for("quick", None))
    duel = Duel(before=original, after=original, sample=sample, recipe=recipe, seed=seed, takes_worst_case=True)
    identity = folder.identity("harden", inputs, duel)
    identity |= {"training texts": digest(training), "epochs": epochs, "learning rate": learning_rate}
    with folder.claimed(out / WORK, identity), closing(Lab(out / WORK, jobs=jobs, fresh=True)) as lab:
        tell("\n".join(notes))
        if shortage:
            tell(f"Warning: too few texts to judge the result. {shortage}")
        tell("Checking the model and the labels")
        swapped, warnings = suitability.check(inputs, sample, lab.run(duel.clean(original)))
        if swapped:
            raise ValueError("the labels look swapped, so training would ruin the model")
        if not holds_a_model(out):
            lab.close()  # training needs the workers' memory
            tell("Training. Stop at any time; a re-run resumes.")
            _train(inputs, training, out, seed=seed, epochs=epochs, learning_rate=learning_rate)
        duel = replace(duel, after=Subject("hardened", Victim(str(out.resolve()))))

        def judge(outcome: Outcome, last: bool) -> Verdict | None:
            return judge_hardening(duel.evidence(outcome, max_drop=max_drop, shortage=shortage, last=last))

        outcome, verdict = duel.decide(lab, judge)
        report = Report(
            inputs=inputs,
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


def _split(inputs: Inputs, texts: Sequence[Text], n: int | None) -> tuple[Sample, list[Text]]:
    """The held-out texts, and the training texts. Any that the report does not need are trained on."""
    groups, candidates = by_class(texts), set()
    for label, name in enumerate(inputs.classes):
        group = groups.get(label, [])
        if len(group) < _ONE_IN:
            raise DataError(
                f"{inputs.source} has {len(group)} distinct texts of the class {name!r}: too few to train on"
            )
        candidates.update(group[: len(group) // _ONE_IN])
    pool = [text for text in texts if text in candidates]
    clean, most = affordable(inputs, pool, len(groups))
    sample = Sample.draw(inputs, pool, clean=max(clean, 300), n=n or most)
    held_out = set(sample.originals)
    return sample, [text for text in texts if text not in held_out]


def _shortage(sample: Sample) -> str | None:
    if sample.shortage():
        return f"{sample.shortage()} A fifth are held out, so give {_ONE_IN * stopping.LEAST_PER_CLASS} of each class."
    if sample.most < sample.least:
        return f"This is a trial: a decision needs an --n of {sample.least} or more."
    return None


def _train(inputs: Inputs, texts: Sequence[Text], out: Path, **options: Any) -> None:
    model, tokenizer = models.load_classifier(inputs.model)
    harden(model, tokenizer, texts, checkpoint=out / WORK / "training", **options)
    with TemporaryDirectory(dir=out / WORK) as place:
        model.save_pretrained(place)
        # The configuration comes last, because it is the sign that the whole model is there.
        for file in sorted(Path(place).iterdir(), key=lambda file: file.name == "config.json"):
            file.replace(out / file.name)
