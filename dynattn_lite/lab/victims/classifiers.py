"""Models that come trained, and whether their labels fit a corpus."""

from ..data import Data
from ..data.sources import SOURCES
from ..serving import adapters
from ..serving.models import read_config


def is_classifier(model: str) -> bool:
    kinds = read_config(model).architectures or ()
    return bool(adapters.base_of(model)) or any(kind.endswith("ForSequenceClassification") for kind in kinds)


def labels_of(model: str) -> list[str]:
    config = read_config(model)
    return [str(config.id2label[index]) for index in range(config.num_labels)]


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
