"""An audit from start to finish."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..data.userdata import Source
from ..runner import Lab
from ..runner.estimate import duration
from ..support import hardware
from ..support.validation import check_count
from ..victims.store import SavedDefenceWarning
from . import attackers, folder
from .study import Audit
from .terminal import tell


def audit(
    model: Any,
    data: Source | None = None,
    *,
    tokenizer: Any = None,
    full: bool = False,
    attack: str | None = None,
    only_class: str | int | Iterable[str | int] = (),
    n: int | None = None,
    seed: int = 0,
    out: str | Path = "audit",
    jobs: int = 1,
    dry_run: bool = False,
    max_drop: float = 0.01,
    lexicon: str | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Measure how exposed a classifier is, class by class, and decide whether it should use dynamic attention.

    Args:
        model: A hub name, a folder, a peft adapter, or a model that you have loaded, which is left as it was.
        data: A file of labelled texts, a hub data set, a DataFrame or a ``datasets.Dataset``.
            Default: the embedded sample.
        tokenizer: A loaded model's tokenizer.
        full: Calibrate a setting and compare five defences, which takes hours.
        attack: ``quick`` (the default), which is ``greedy`` with 80 queries for each text, or the name of a `Recipe`.
            A full audit's default is ``greedy``.
        only_class: Attack this class alone, or these classes. The cost is still measured on every class.
        n: The most texts to attack. Default: 200, fewer if they are long, or 100 in a full audit.
        seed: Chooses the split, the draws and the typos.
        out: The output folder.
        jobs: How many processes to use, as for `Lab`.
        dry_run: Load no weights and write nothing, and return how the data were read, their split and the time.
        max_drop: The share of clean accuracy that the setting may cost.
        lexicon: The attack's word list, as for `Recipe`.
        reading: How to read `data`, as for `Data.from_file`: ``text_column``, ``pair_columns``, ``label_column``,
            ``label_map``, ``header``, ``part``, ``encoding``, ``delimiter`` and ``quote``.

    Returns:
        What ``summary.json`` holds, or what a dry run has found.

    >>> summary = audit(model, "reviews.csv", tokenizer=tokenizer, n=100)
    >>> exposure, verdict = summary["exposure"], summary["recommendation"]["verdict"]
    """
    check_count("jobs", jobs, least=0)
    out, loaded = Path(out).expanduser(), not isinstance(model, str | PathLike)
    if loaded == (tokenizer is None) or (loaded and not hasattr(model, "save_pretrained")):
        raise TypeError("give a model's name or folder alone, or a loaded model together with tokenizer=")
    resumes_full = not full and folder.holds_a_full_audit(out)
    # The audit measures a saved defence, so the lab's warning that it leaves one off would mislead.
    with _on_disk(model, tokenizer) as name, warnings.catch_warnings(action="ignore", category=SavedDefenceWarning):
        study = Audit.of(
            name,
            data,
            full=full or resumes_full,
            attack=attack,
            lexicon=lexicon,
            only_class=only_class,
            n=n,
            seed=seed,
            max_drop=max_drop,
            dry_run=dry_run,
            **reading,
        )
        if dry_run:
            return study.describe(jobs or hardware.default_jobs())
        if out.resolve().is_relative_to(study.inputs.model):
            raise ValueError("the output folder is inside the model's, and would change it: choose another --out")
        attackers.check_can_run(study.duel.recipe)
        with folder.claimed(out, study.identity()):
            study.try_model()
            if resumes_full:
                tell("This folder holds a full audit, which is resumed.")
            tell("\n".join(study.notes))
            # With no number of jobs, the lab chooses one from the model's size.
            with closing(Lab(out, jobs=jobs, fresh=True, foreseen=[study.duel.before.victim])) as lab:
                time = duration(study.seconds(lab.jobs))
                tell(f"This takes very roughly {time}, if every text is attacked. Stop at any time; a re-run resumes.")
                return study.run(lab).save(out, loaded)


@contextmanager
def _on_disk(model: Any, tokenizer: Any) -> Iterator[str | Path]:
    """The model's name or folder. A loaded model is saved for a while, because workers read it from a folder."""
    if tokenizer is None:
        yield model
        return
    with TemporaryDirectory() as place:
        yield _saved(model, tokenizer, Path(place))


def _saved(model: Any, tokenizer: Any, place: Path) -> Path:
    # An adapter saves itself alone, and its base on disk may not be the one in memory.
    if hasattr(model, "merge_and_unload"):
        model = copy.deepcopy(model).merge_and_unload()
    elif hasattr(model, "get_base_model") or getattr(model, "_hf_peft_config_loaded", False):
        raise ValueError("this adapter cannot be merged into its model: save it, and audit that folder")
    if tokenizer.truncation_side == "left":  # a side that was set after loading would not be saved
        tokenizer = copy.deepcopy(tokenizer)
        tokenizer.init_kwargs["truncation_side"] = "left"
    saved = place / (Path(model.config.name_or_path).name.strip(".") or "model")
    model.save_pretrained(saved)
    tokenizer.save_pretrained(saved)
    return saved
