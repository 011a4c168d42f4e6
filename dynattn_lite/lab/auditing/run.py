"""An audit from start to finish."""

import copy
import importlib.util
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..data import lexicons
from ..runner import Lab
from ..runner.estimate import duration
from ..support import hardware
from ..support.validation import check_count
from ..victims.store import SavedDefenceWarning
from . import folder
from .study import Audit, tell


def audit(
    model: Any,
    data: str | Path | None = None,
    *,
    tokenizer: Any = None,
    full: bool = False,
    attack: str | None = None,
    n: int | None = None,
    seed: int = 0,
    out: str | Path = "audit",
    jobs: int = 1,
    dry_run: bool = False,
    max_drop: float = 0.01,
    lexicon: str | None = None,
    text_column: str | int | Sequence[str | int] | None = None,
    pair_columns: str | Sequence[str | int] | None = None,
    label_column: str | int | None = None,
    label_map: Mapping[str, str | int] | None = None,
    header: bool | None = None,
    part: str | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Find out whether a classifier should use dynamic attention, and with which setting.

    Args:
        model: A hub name, a folder, a peft adapter, or a model that you have loaded, which is left as it was.
        data: A file of labelled texts, or a hub data set. Default: the embedded sample.
        tokenizer: A loaded model's tokenizer.
        full: Calibrate a setting and compare five defences, which takes hours.
        attack: ``quick`` (the default), ``pwws`` (that of a full audit), ``textfooler``, ``textbugger`` or ``a2t``.
        n: The most texts to attack. Default: 200, fewer if they are long, or 100 in a full audit.
        seed: Chooses the split, the draws and the typos.
        out: The output folder.
        jobs: How many processes to use, as for `Lab`.
        dry_run: Load no weights and write nothing, and return how the data were read, their split and the time.
        max_drop: The share of clean accuracy that the setting may cost.
        lexicon: The attack's word list, as for `Recipe`.
        text_column: A column's name, or its number from 1. Several are joined, as a title and a body.
        pair_columns: Two columns that the model reads as a pair. The attack edits the second.
        label_column: The column of labels. For a multi-label model, it has the name of the output to audit.
        label_map: From a label in the data to a class's name or index.
        header: Whether the file has a row of column names.
        part: A workbook's sheet, or a hub data set's split.
        encoding: The file's text encoding.

    Returns:
        What ``summary.json`` holds, or what a dry run has found.

    >>> summary = audit(model, "reviews.csv", tokenizer=tokenizer, n=100)
    >>> verdict = summary["recommendation"]["verdict"]
    """
    check_count("jobs", jobs, least=0)
    out, loaded, jobs = Path(out).expanduser(), not isinstance(model, str | PathLike), jobs or hardware.default_jobs()
    if loaded == (tokenizer is None) or (loaded and not hasattr(model, "save_pretrained")):
        raise TypeError("give a model's name or folder alone, or a loaded model together with tokenizer=")
    if not dry_run and importlib.util.find_spec("textattack") is None:
        raise ModuleNotFoundError("an audit needs TextAttack: install this project with its [attack] extra")
    resumes_full = not full and folder.holds_a_full_audit(out)
    options: dict[str, Any] = {"attack": attack, "lexicon": lexicon, "n": n, "seed": seed, "max_drop": max_drop}
    options |= {"text_column": text_column, "pair_columns": pair_columns, "label_column": label_column}
    options |= {"label_map": label_map, "header": header, "part": part, "encoding": encoding}
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=SavedDefenceWarning))  # it is audited
        if loaded:  # workers read a model from a folder
            model = _saved(model, tokenizer, Path(stack.enter_context(TemporaryDirectory())))
        study = Audit.of(model, data, full=full or resumes_full, dry_run=dry_run, **options)
        if dry_run:
            return study.describe(jobs)
        if out.resolve().is_relative_to(study.inputs.model):
            raise ValueError("the output folder is inside the model's, and would change it: choose another --out")
        lexicons.file_of(study.evaluation.recipe.lexicon)  # a missing one fails now, and not after calibration
        stack.enter_context(folder.claimed(out, study.identity()))
        lab = stack.enter_context(closing(Lab(out, jobs=jobs, fresh=True, foreseen=[study.evaluation.victim])))
        study.try_model()
        for note in ["This folder holds a full audit, which is resumed."] * resumes_full + study.notes:
            tell(note)
        tell(f"Time estimate: very roughly {duration(study.seconds(jobs))}. Stop at any time; a re-run resumes.")
        return study.run(lab).save(out, loaded)


def _saved(model: Any, tokenizer: Any, place: Path) -> Path:
    # An adapter saves itself alone, and its base on disk may not be the one in memory.
    if hasattr(model, "merge_and_unload"):
        model = copy.deepcopy(model).merge_and_unload()
    elif hasattr(model, "get_base_model") or getattr(model, "_hf_peft_config_loaded", False):
        raise ValueError("this adapter cannot be merged into its model: save it, and audit that folder")
    name = Path(model.config.name_or_path).name.strip(".") or "model"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the defence is saved")
        for each in (model, tokenizer):
            each.save_pretrained(place / name)
    return place / name
