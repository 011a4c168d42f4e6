"""The model's description and the user's texts, read and checked before any weights are loaded."""

import os
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub.errors import HFValidationError

from ..data import Text
from ..data.sources import local_files
from ..data.userdata import LabelledTexts, read_labelled
from ..data.userdata.labels import SKIP
from ..serving import adapters, models

_SHOWN_TEXTS = 5
_CHARACTERS_PER_TOKEN = 50  # no text is tokenized past this many times the model's length


@dataclass(frozen=True)
class Inputs:
    """`model` is a hub name or an absolute path. `too_long` holds the texts that the model cannot read whole."""

    model: str
    source: str
    classes: list[str]
    file: LabelledTexts
    tokenizer: Any
    max_tokens: int | None
    too_long: frozenset[str]
    skipped: dict[str, str]  # the part of the user's label map that leaves rows out
    notes: list[str]
    warnings: list[str]

    def texts(self) -> list[Text]:
        return [Text(*pair) for pair in zip(self.file.texts, self.file.labels, strict=True)]

    def within_length(self, text: Text) -> Text:
        """The words that the model reads. An attack would waste its queries on the others."""
        if text.text not in self.too_long:
            return text
        assert self.max_tokens is not None
        start = text.text[: _CHARACTERS_PER_TOKEN * self.max_tokens]
        end = bisect_right(range(1, len(start) + 1), self.max_tokens, key=lambda i: _length(self.tokenizer, start[:i]))
        kept = start[: max(end, 1)]
        splits_a_word = text.text[len(kept) : len(kept) + 1].strip() and not kept[-1].isspace() and " " in kept.strip()
        return Text((kept.rsplit(maxsplit=1)[0] if splits_a_word else kept).rstrip() or kept, text.label)

    def describe(self) -> dict[str, Any]:
        """What a dry run prints."""
        counts = Counter(self.file.labels)
        cut = sum(text in self.too_long for text in self.file.texts) if self.tokenizer else None
        return {
            "rows": len(self.file.texts),
            "labels": {str(index): counts[index] for index in range(len(self.classes))},
            "classes": self.classes,
            "text_column": self.file.text_column,
            "label_column": self.file.label_column,
            "label_map": self.file.label_map,
            "empty_texts": self.file.empty_texts,
            "empty_labels": self.file.empty_labels,
            "cut_texts": cut,
            "max_tokens": self.max_tokens,
            "first_texts": self.file.texts[:_SHOWN_TEXTS],
            "first_labels": self.file.labels[:_SHOWN_TEXTS],
            "notes": self.notes,
            "warnings": self.warnings,
        }


def read_inputs(model: str | Path, data: str | Path | None, **reading: Any) -> Inputs:
    name, config = _describe_model(str(model))
    classes = [str(config.id2label[index]) for index in range(config.num_labels)]
    notes, warnings, source = [], [], str(data)
    if data is None:
        notes.append(_about_the_sample(name))
        reading["label_map"], source = reading.get("label_map") or _polarity(classes), "the embedded sample"
        if not reading["label_map"]:
            warnings.append(
                f"The sample's negative and positive reviews were taken as {classes[0]!r} and {classes[1]!r}. "
                "Unless that is what they mean, audit the model on your own texts."
            )
    elif Path(os.path.expanduser(data)).exists():  # noqa: PTH111 (Path.expanduser raises on an unknown user)
        source = Path(data).name
    skipped = {value: SKIP for value, to in (reading.get("label_map") or {}).items() if to == SKIP}
    file = read_labelled(local_files("sample")[1] if data is None else data, classes, **reading)
    notes += file.notes
    for count, part in ((file.empty_texts, "text"), (file.empty_labels, "label")):
        if count:
            notes.append(f"Rows left out because their {part} is empty: {count:,}.")
    try:
        tokenizer = models.load_tokenizer(name)
    except Exception:  # each kind of tokenizer fails in its own way
        tokenizer, limit, too_long = None, None, frozenset[str]()
        notes.append("The model has no tokenizer that loads, so it cannot be audited.")
    else:
        limit = models.length_limit(config, tokenizer) - adapters.virtual_tokens(name)
        too_long = _longer_than(limit, file.texts, tokenizer)
        if cut := sum(text in too_long for text in file.texts):
            notes.append(f"Texts cut to the model's {limit:,} tokens: {cut:,}.")
    return Inputs(name, source, classes, file, tokenizer, limit, too_long, skipped, notes, warnings)


def _describe_model(name: str) -> tuple[str, Any]:
    path = Path(name).expanduser()
    if path.is_file():
        raise ValueError(f"the model must be a folder or a hub name, and {name} is a file")
    if name and path.is_dir():
        name = str(path.resolve())
        if not any((path / file).exists() for file in ("config.json", "adapter_config.json")):
            raise ValueError(f"{name} holds no model: it has neither config.json nor adapter_config.json")
    try:
        config = models.read_config(name)
    except (OSError, HFValidationError) as error:
        if path.is_dir():
            raise ValueError(f"the model in {name} cannot be read: {error}") from error
        raise ValueError(f"unknown model {name!r}: it is no folder here, and the hub did not supply it") from error
    kinds = config.architectures or []
    if kinds and not any(kind.endswith("ForSequenceClassification") for kind in kinds):
        raise ValueError(f"{name} has no trained classifier head: it was saved as a {kinds[0]}")
    if config.num_labels < 2 or config.problem_type in ("regression", "multi_label_classification"):
        raise ValueError(f"{name} does not choose one of two or more classes, which an audit needs")
    return name, config


def _about_the_sample(model: str) -> str:
    note = "The texts are the embedded sample: Pang and Lee's film-review sentences, negative (0) or positive (1)."
    if "sst" in Path(model).name.lower():
        note += " SST-2 comes from the same reviews, so this model has probably been trained on most of them."
    return note


def _polarity(classes: list[str]) -> dict[str, int] | None:
    """The sample's labels, for a model that names its classes negative and positive in any order."""
    starts = [name.lower()[:3] for name in classes]
    return {"0": starts.index("neg"), "1": starts.index("pos")} if {"neg", "pos"} <= set(starts) else None


def _longer_than(limit: int, texts: list[str], tokenizer: Any) -> frozenset[str]:
    # A token takes at least a byte, and a few are added, so most texts need no tokenizing.
    unsure = [text for text in set(texts) if len(text.encode(errors="replace")) > limit - 8]
    found = set()
    for at in range(0, len(unsure), 1000):
        texts, most = unsure[at : at + 1000], _CHARACTERS_PER_TOKEN * limit
        rows = tokenizer([text[:most] for text in texts], verbose=False)["input_ids"]
        found |= {text for text, row in zip(texts, rows, strict=True) if len(row) > limit or len(text) > most}
    return frozenset(found)


def _length(tokenizer: Any, text: str) -> int:
    return len(tokenizer(text, verbose=False)["input_ids"])
