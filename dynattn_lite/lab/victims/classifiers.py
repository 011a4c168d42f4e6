"""Models that come trained, and whether their labels fit a corpus."""

from __future__ import annotations

from ..data import Data
from . import adapters
from .models import read_config


def is_classifier(model: str) -> bool:
    kinds = read_config(model).architectures or ()
    return bool(adapters.base_of(model)) or any(kind.endswith("ForSequenceClassification") for kind in kinds)


def labels_for(model: str, data: Data) -> list[str]:
    """The model's names for the corpus's labels, in order."""
    config = read_config(model)
    labels = [str(config.id2label[index]) for index in range(config.num_labels)]
    ours, theirs = ([name.lower()[:3] for name in names] for names in (data.classes, labels))
    if len(theirs) != len(ours) or any(name in ours and name != own for name, own in zip(theirs, ours, strict=True)):
        raise ValueError(
            f"{model} is a classifier into {', '.join(labels)}, and {data.name} needs {', '.join(data.classes)}, in "
            "that order. `dynattn audit` takes it with texts of your own"
        )
    return labels
