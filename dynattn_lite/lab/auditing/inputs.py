"""The model's description and the user's texts, read and checked before any weights are loaded."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from huggingface_hub.errors import HFValidationError

from ...defences import Defence
from ...saving import stored_defences
from ..data import OwnData, Text
from ..data.plausibility import not_english
from ..data.sources import local_files, texts_of
from ..data.userdata import LabelledTexts, Source, read_labelled, title_of
from ..data.userdata.labels import SKIP
from ..data.userdata.vocabulary import key
from ..serving import adapters, models
from ..serving.truncation import readable_part
from ..support.keys import digest
from ..support.validation import check_name

_SHOWN_TEXTS = 5
_CHARACTERS_PER_TOKEN = 50  # no text is tokenized past this many times the model's length
_TOKENIZED_AT_ONCE = 1000


@dataclass
class Inputs:
    """A model and its texts.

    Args:
        model: A hub name or an absolute path.
        source: The texts' title, which holds no path.
        output: The one that is audited, of a multi-label model's.
        stored: The defences that the model was saved with.
        skipped: The part of the user's label map that leaves rows out.
        obstacles: The reasons that nothing can be measured, which a dry run only reports.
    """

    model: str
    source: str
    classes: list[str]
    file: LabelledTexts
    output: str | None
    stored: tuple[Defence, ...]
    skipped: dict[str, str]
    tokenizer: Any = None
    max_tokens: int | None = None
    cut_texts: int | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)

    @property
    def is_folder(self) -> bool:
        return Path(self.model).is_dir()

    @property
    def model_name(self) -> str:
        """A report is passed on, so it does not say where a folder lies."""
        return Path(self.model).name if self.is_folder else self.model

    def texts(self) -> list[Text]:
        return texts_of(self.file)

    def repeats(self, distinct: int) -> list[str]:
        """A note, if fewer texts are distinct than were read."""
        count = len(self.file.texts) - distinct
        if not count:
            return []
        return [f"Rows left out because they repeat another's text: {count:,}. The commonest label wins."]

    def labels_named(self, names: Iterable[str | int] | str | int) -> list[int]:
        """The classes that these stand for: the model's names, the file's labels, or numbers."""
        known = {str(label): label for label in range(len(self.classes))}
        known |= self.file.label_map
        known |= {name: label for label, name in enumerate(self.classes)}
        folded = {name.casefold(): label for name, label in known.items()}
        found = set()
        for name in map(str, [names] if isinstance(names, str | int) else names):
            if name.casefold() not in folded:
                check_name("class", name, list(known))
            found.add(known.get(name, folded[name.casefold()]))
        return sorted(found)

    def as_data(self, texts: Sequence[Text], split: str, keep: int | None = None) -> OwnData:
        """The first `keep` texts, cut to the words that the model reads. Attacking the others would waste queries."""
        data = OwnData.of(texts, self.classes, split, keep)
        if not self.cut_texts or self.file.first_texts:  # the tokenizer cuts a pair, since both texts share its limit
            return data
        assert self.max_tokens is not None
        rows = [row.reworded(readable_part(self.tokenizer, row.text, self.max_tokens)) for row in data.rows]
        if self.tokenizer.truncation_side == "left":  # stored records under the plain key are of the texts' openings
            data = replace(data, content=digest(data.content, "ends"))
        return replace(data, rows=tuple(rows))

    def describe(self) -> dict[str, Any]:
        """How the texts were read, for summary.json."""
        counts = Counter(self.file.labels)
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
            "cut_texts": self.cut_texts,
            "max_tokens": self.max_tokens,
        }

    def preview(self) -> dict[str, Any]:
        """The first rows, for a dry run."""
        shown = self.texts()[:_SHOWN_TEXTS]
        return {
            "first_texts": [[row.first, row.text] if row.first else row.text for row in shown],
            "first_labels": [row.label for row in shown],
        }


def read_inputs(model: str | Path, data: Source | None, **reading: Any) -> Inputs:
    """With no `data`, the embedded sample is read. `reading` holds the options of `read_labelled`."""
    name, config = find_classifier(str(model))
    output = _output(config, reading.get("label_column"))
    classes = models.classes_of(config, output)
    label_map = reading.pop("label_map", None) or {}
    if data is None:
        label_map = label_map or _polarity(classes)
        file = read_labelled(local_files("sample")[1], classes, label_map=label_map or None, **reading)
    else:
        file = read_labelled(data, classes, label_map=label_map or None, **reading)
    inputs = Inputs(
        model=name,
        source="the embedded sample" if data is None else title_of(data),
        classes=classes,
        file=file,
        output=output,
        stored=stored_defences(name),
        skipped={value: SKIP for value, to in label_map.items() if to == SKIP},
    )
    if classes != models.outputs_of(config):
        inputs.notes.append(f"The model's output {output or config.id2label[0]!r} counts as {classes[1]!r} above 0.")
    if not models.has_safetensors(name):
        inputs.obstacles.append(
            "The model has no safetensors, and pickled weights are never loaded. If you trust them, load the model "
            "yourself and save it with save_pretrained."
        )
    if data is None:
        _explain_the_sample(inputs, matched=bool(label_map))
    _check_texts(inputs)
    _add_tokenizer(inputs, config)
    return inputs


def find_classifier(name: str) -> tuple[str, Any]:
    """A hub name or an absolute path, and the model's configuration."""
    path = Path(name).expanduser()
    if path.is_file():
        raise ValueError(f"the model must be a folder or a hub name, and {name} is a file")
    if name and path.is_dir():
        name = str(path.resolve())
        if not holds_a_model(path):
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


def holds_a_model(folder: Path) -> bool:
    return (folder / "config.json").exists() or (folder / "adapter_config.json").exists()


def _output(config: Any, label_column: Any) -> str | None:
    """The label column's name says which of a multi-label model's outputs is meant."""
    if not models.is_multi_label(config):
        return None
    outputs = models.outputs_of(config)
    for output in outputs:
        if label_column and key(output) == key(label_column):
            return output
    raise ValueError(f"the model is multi-label: give --label-column, named for one of {', '.join(outputs)}")


def _polarity(classes: list[str]) -> dict[str, int]:
    """The sample's labels, for a model that names its classes negative and positive in any order."""
    starts = [name.lower()[:3] for name in classes]
    if "neg" in starts and "pos" in starts:
        return {"0": starts.index("neg"), "1": starts.index("pos")}
    return {}


def _explain_the_sample(inputs: Inputs, matched: bool) -> None:
    note = "The texts are the embedded sample: Pang and Lee's film-review sentences, negative (0) or positive (1)."
    if "sst" in Path(inputs.model).name.lower():
        note += " SST-2 comes from the same reviews, so this model has probably been trained on most of them."
    inputs.notes.append(note)
    if not matched:
        inputs.warnings.append(
            f"The sample's negative and positive reviews were taken as {inputs.classes[0]!r} and "
            f"{inputs.classes[1]!r}. Unless that is what they mean, audit the model on your own texts."
        )


def _check_texts(inputs: Inputs) -> None:
    file = inputs.file
    inputs.notes += file.notes
    for count, part in ((file.empty_texts, "text"), (file.empty_labels, "label")):
        if count:
            inputs.notes.append(f"Rows left out because their {part} is empty: {count:,}.")
    evidence = not_english(file.texts)
    if evidence:
        inputs.obstacles.append(f"The attacks' word lists are English, and these texts are not: {evidence}.")


def _add_tokenizer(inputs: Inputs, config: Any) -> None:
    try:
        inputs.tokenizer = models.load_tokenizer(inputs.model)
    except Exception:  # each kind of tokenizer fails in its own way
        inputs.obstacles.append("The model has no tokenizer that loads: save one beside it.")
        return
    inputs.max_tokens = models.length_limit(config, inputs.tokenizer) - adapters.virtual_tokens(inputs.model)
    inputs.cut_texts = _count_longer(inputs.texts(), inputs.tokenizer, inputs.max_tokens)
    if inputs.cut_texts:
        end = "last" if inputs.tokenizer.truncation_side == "left" else "first"
        inputs.notes.append(
            f"Texts of which the model reads the {end} {inputs.max_tokens:,} tokens: {inputs.cut_texts:,}."
        )


def _count_longer(texts: list[Text], tokenizer: Any, limit: int) -> int:
    count, unsure = 0, []
    for text in texts:
        size = len(f"{text.first or ''}{text.text}".encode(errors="replace"))
        if size > _CHARACTERS_PER_TOKEN * limit:
            count += 1
        elif size > limit - 8:  # a token takes at least a byte, and a few are added, so shorter texts must fit
            unsure.append((text.first, text.text) if text.first else text.text)
    for start in range(0, len(unsure), _TOKENIZED_AT_ONCE):
        rows = tokenizer(unsure[start : start + _TOKENIZED_AT_ONCE], verbose=False)["input_ids"]
        count += sum(len(row) > limit for row in rows)
    return count
