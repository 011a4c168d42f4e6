"""The model's description and the user's texts, read and checked before any weights are loaded."""

import os
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub.errors import HFValidationError

from ...defences import Defence
from ...saving import stored_defences
from ..data import Text
from ..data.sources import local_files, texts_of
from ..data.userdata import LabelledTexts, read_labelled
from ..data.userdata.labels import SKIP
from ..data.userdata.vocabulary import key
from ..serving import adapters, models
from . import suitability

_SHOWN_TEXTS = 5
_CHARACTERS_PER_TOKEN = 50  # no text is tokenized past this many times the model's length


@dataclass(frozen=True)
class Inputs:
    """`model` is a hub name or an absolute path. `too_long` holds the ids of the texts that it cannot read whole.

    `output` is the one that is audited, of a multi-label model's. `stored` are the defences that it was saved with.
    `obstacles` are the reasons that no audit can run, which a dry run only reports.
    """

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
    obstacles: list[str]
    output: str | None
    stored: tuple[Defence, ...]

    def texts(self) -> list[Text]:
        return texts_of(self.file)

    def within_length(self, text: Text) -> Text:
        """The words that the model reads. An attack would waste its queries on the others. The tokenizer cuts pairs."""
        if text.id not in self.too_long or text.first is not None:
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
        cut = _count(self.texts(), self.too_long) if self.tokenizer else None
        return {
            "rows": len(self.file.texts),
            "labels": {str(index): counts[index] for index in range(len(self.classes))},
            "classes": self.classes,
            "text_column": self.file.text_column,
            "pairs": bool(self.file.first_texts),
            "label_column": self.file.label_column,
            "label_map": self.file.label_map,
            "empty_texts": self.file.empty_texts,
            "empty_labels": self.file.empty_labels,
            "cut_texts": cut,
            "max_tokens": self.max_tokens,
            "first_texts": [[t.first, t.text] if t.first else t.text for t in self.texts()[:_SHOWN_TEXTS]],
            "first_labels": self.file.labels[:_SHOWN_TEXTS],
            "notes": self.notes,
            "warnings": [*self.obstacles, *self.warnings],
        }


def read_inputs(model: str | Path, data: str | Path | None, **reading: Any) -> Inputs:
    name, config = _describe_model(str(model))
    output = _output(config, reading.get("label_column"))
    classes = models.classes_of(config, output)
    notes, warnings, obstacles, source = [], [], [], str(data)
    if classes != models.outputs_of(config):
        notes.append(
            f"The model's output {output or config.id2label[0]!r} counts as {classes[1]!r} when it is above 0."
        )
    if not models.has_safetensors(name):
        obstacles.append(
            "The model has no safetensors, and pickled weights are never loaded. If you trust them, load the model "
            "yourself and save it with save_pretrained."
        )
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
    obstacles += suitability.foreign(file.texts)
    for count, part in ((file.empty_texts, "text"), (file.empty_labels, "label")):
        if count:
            notes.append(f"Rows left out because their {part} is empty: {count:,}.")
    try:
        tokenizer = models.load_tokenizer(name)
    except Exception:  # each kind of tokenizer fails in its own way
        tokenizer, limit, too_long = None, None, frozenset[str]()
        obstacles.append("The model has no tokenizer that loads: save one beside it.")
    else:
        limit = models.length_limit(config, tokenizer) - adapters.virtual_tokens(name)
        rows = texts_of(file)
        too_long = _longer_than(limit, rows, tokenizer)
        if cut := _count(rows, too_long):
            notes.append(f"Texts cut to the model's {limit:,} tokens: {cut:,}.")
    found = skipped, notes, warnings, obstacles, output, stored_defences(name)
    return Inputs(name, source, classes, file, tokenizer, limit, too_long, *found)


def _output(config: Any, label_column: Any) -> str | None:
    """The label column's name says which of a multi-label model's outputs is meant."""
    if not models.is_multi_label(config):
        return None
    outputs = models.outputs_of(config)
    if not (named := [each for each in outputs if label_column and key(each) == key(label_column)]):
        raise ValueError(f"the model is multi-label: give --label-column, named for one of {', '.join(outputs)}")
    return named[0]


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


def _longer_than(limit: int, texts: list[Text], tokenizer: Any) -> frozenset[str]:
    # A token takes at least a byte, and a few are added, so most texts need no tokenizing.
    unsure = [text for text in set(texts) if len(f"{text.first or ''}{text.text}".encode(errors="replace")) > limit - 8]
    found = set()
    for at in range(0, len(unsure), 1000):
        texts, most = unsure[at : at + 1000], _CHARACTERS_PER_TOKEN * limit
        rows = tokenizer([(t.first[:most], t.text[:most]) if t.first else t.text[:most] for t in texts], verbose=False)[
            "input_ids"
        ]
        found |= {text.id for text, row in zip(texts, rows, strict=True) if len(row) > limit or len(text.text) > most}
    return frozenset(found)


def _count(texts: list[Text], ids: frozenset[str]) -> int:
    return sum(text.id in ids for text in texts) if ids else 0


def _length(tokenizer: Any, text: str) -> int:
    return len(tokenizer(text, verbose=False)["input_ids"])
