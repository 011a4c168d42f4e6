"""Models that come trained, and whether their labels fit a corpus."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from ..data import Data
from ..data.sources import SOURCES
from ..serving import adapters
from ..serving.models import classes_of, load_classifier, read_config
from ..serving.versions import version_of
from ..support import paths
from ..support.keys import digest
from .folders import is_intact, save


def is_classifier(model: str) -> bool:
    kinds = read_config(model).architectures or ()
    return bool(adapters.base_of(model)) or any(kind.endswith("ForSequenceClassification") for kind in kinds)


def labels_of(model: str) -> list[str]:
    return classes_of(read_config(model))


def one_output(model: str | Path, output: str) -> str:
    """One output of a multi-label model, as a classifier into no and yes: a folder in the cache, for a `Victim`.

    >>> victim = Victim(one_output("my/multi-label-model", "toxic"))
    >>> load_victim(victim)[0].config.id2label
    {0: 'not toxic', 1: 'toxic'}
    """
    name = str(model)
    classes_of(read_config(name), output)  # a wrong name fails before any weights are read
    folder = paths.cache("outputs", digest(version_of(name), output), Path(name).resolve().name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), TemporaryDirectory(dir=folder.parent) as place:
        if not is_intact(folder):
            classifier, tokenizer = load_classifier(name, output=output)
            if hasattr(classifier, "peft_config"):
                raise ValueError(f"{name} is a tuned prefix or prompt, from which one output cannot be taken")
            draft = Path(place, "draft")
            save(classifier, tokenizer, folder=draft, base=name)
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
    return str(folder)


def fits(model: str, data: Data) -> bool:
    """It has as many labels as the corpus, and none is named for another class of any corpus."""
    labels = labels_of(model)
    if len(labels) != len(data.classes):
        return False
    # Three letters are compared, so that "NEG" matches "negative".
    meaningful = {name[:3] for source in SOURCES.values() for name in source.classes}
    for label, name in zip(labels, data.classes, strict=True):
        start = label.lower()[:3]
        if start in meaningful and start != name.lower()[:3]:
            return False
    return True


def check_fits(model: str, data: Data) -> None:
    if not fits(model, data):
        raise ValueError(
            f"{model} is a classifier into {', '.join(labels_of(model))}, and {data.name} needs "
            f"{', '.join(data.classes)}, in that order. `dynattn audit` takes it with texts of your own"
        )
