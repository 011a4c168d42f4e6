"""Models that come trained, and whether their labels fit a corpus."""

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
from .folders import save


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
        if not folder.is_dir():
            classifier, tokenizer = load_classifier(name, output=output)
            if hasattr(classifier, "peft_config"):
                raise ValueError(f"{name} is a tuned prefix or prompt, from which one output cannot be taken")
            save(classifier, tokenizer, draft := Path(place, "draft"), name)
            draft.rename(folder)
    return str(folder)


def fits(model: str, data: Data) -> bool:
    """It has as many labels as the corpus, and none is named for another class of any corpus."""
    meaningful = {name[:3] for source in SOURCES.values() for name in source.classes}
    ours, theirs = ([name.lower()[:3] for name in names] for names in (data.classes, labels_of(model)))
    return len(theirs) == len(ours) and all(a == b or b not in meaningful for a, b in zip(ours, theirs, strict=True))


def check_fits(model: str, data: Data) -> None:
    if not fits(model, data):
        raise ValueError(
            f"{model} is a classifier into {', '.join(labels_of(model))}, and {data.name} needs "
            f"{', '.join(data.classes)}, in that order. `dynattn audit` takes it with texts of your own"
        )
