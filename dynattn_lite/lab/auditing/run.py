"""An audit from start to finish."""

import importlib.util
import json
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from ..attacks import Recipe
from ..data import lexicons
from ..runner import Lab
from ..runner.estimate import duration, forecast
from ..studies import calibration
from ..support import hardware
from ..support.atomic import write
from ..support.validation import check_count
from . import folder, report
from .findings import Findings
from .inputs import read_inputs
from .study import Study, tell


def audit(
    model: str | Path,
    data: str | Path | None = None,
    *,
    attack: str = "pwws",
    n: int = 100,
    seed: int = 0,
    out: str | Path = "audit",
    jobs: int = 1,
    dry_run: bool = False,
    max_drop: float = 0.01,
    lexicon: str | None = None,
    text_column: str | int | None = None,
    label_column: str | int | None = None,
    label_map: Mapping[str, str | int] | None = None,
    header: bool | None = None,
    part: str | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Find out whether a classifier should use dynamic attention, and with which setting.

    It writes ``report.html``, ``summary.json`` and ``adversarial.csv``. The same call resumes.

    Args:
        model: A hub name, a folder or a peft adapter, with two or more classes.
        data: A file of labelled texts, or a hub data set. Default: the embedded sample.
        attack: ``pwws``, ``textfooler``, ``textbugger`` or ``a2t``.
        n: How many texts to attack. Raising it later keeps what was measured.
        seed: Chooses the split, the draws and the typos.
        out: The output folder.
        jobs: How many processes to use, as for `Lab`.
        dry_run: Load no weights and write nothing, and return how the data were read.
        max_drop: The share of clean accuracy that the calibrated setting may cost.
        lexicon: The attack's word list, as for `Recipe`.
        text_column: A column's name, or its number from 1.
        label_column: The same, for the labels.
        label_map: From a label in the data to a class's name or index.
        header: Whether the file has a row of column names.
        part: A workbook's sheet, or a hub data set's split.
        encoding: The file's text encoding.

    Returns:
        What ``summary.json`` holds or, for a dry run, how the data were read.
    """
    recipe = Recipe(attack, lexicon)
    check_count("n", n)
    check_count("seed", seed, least=0)
    check_count("jobs", jobs, least=0)
    calibration.check_max_drop(max_drop)
    reading = {"text_column": text_column, "label_column": label_column, "label_map": label_map, "header": header}
    inputs = read_inputs(model, data, part=part, encoding=encoding, **reading)
    if dry_run:
        return inputs.describe()
    if importlib.util.find_spec("textattack") is None:
        raise ModuleNotFoundError("an audit needs TextAttack: install this project with its [attack] extra")
    study, out = Study.of(inputs, recipe, int(n), int(seed), float(max_drop)), Path(out).expanduser()
    if out.resolve().is_relative_to(inputs.model):
        raise ValueError("the output folder is inside the model's, and would change it: choose another --out")
    lexicons.file_of(recipe.lexicon)  # a missing one fails now, and not after calibration
    claim = folder.claimed(out, study.identity(), study.former_models(out))
    with claim, closing(Lab(out, jobs=jobs, fresh=True, foreseen=[study.evaluation.victim])) as lab:
        study.try_model()
        for note in study.notes:
            tell(note)
        seconds = forecast(study.typical_experiments(), jobs or hardware.default_jobs())
        tell(f"Time estimate: very roughly {duration(seconds)} from nothing. Stop at any time; a re-run resumes.")
        return save(study.run(lab), out)


def save(findings: Findings, out: Path) -> dict[str, Any]:
    """Write the three outputs, and return the summary."""
    summary = json.dumps(findings.summary(), indent=2, allow_nan=False)
    out.mkdir(parents=True, exist_ok=True)
    write(out / "adversarial.csv", findings.spreadsheet())
    write(out / "report.html", report.render(findings))
    write(out / "summary.json", summary.encode())
    return dict(json.loads(summary))
