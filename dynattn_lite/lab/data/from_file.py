"""A user's file of labelled texts, as a corpus."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..support.keys import digest, fingerprint
from ..support.validation import check_count, check_name
from .held import shuffled
from .sources import DataError, Text, texts_of
from .splits import Data
from .userdata import LabelledTexts, read_labelled
from .userdata.labels import Matcher
from .userdata.vocabulary import is_number

_EIGHTHS = ["validation", "test", "test", *["train"] * 5]
_ORDER = ("test", "train", "validation")  # of the whole file, so that the texts which choose a setting come last


class _Reading(NamedTuple):
    source: str
    version: str
    classes: tuple[str, ...] | None
    options: str  # as JSON

    @property
    def rows(self) -> tuple[str, str | None]:
        return self.source, json.loads(self.options).get("part")

    def by(self, classes: Sequence[str]) -> _Reading:
        """With other classes. If this one was given any, each label keeps the meaning that they gave it."""
        options = json.loads(self.options)
        if self.classes:
            by_place = any(Matcher(each, {}).unnamed for each in (self.classes, classes))
            meant = {
                value: place if by_place else self.classes[place] for value, place in _read(self).label_map.items()
            }
            options["label_map"] = (options.get("label_map") or {}) | meant
        return self._replace(classes=tuple(classes), options=json.dumps(options))


@dataclass(frozen=True)
class FileData(Data):
    """Its name is a hash of its rows, so records hold no path, and count wherever the file lies."""

    reading: _Reading = field(kw_only=True, repr=False, compare=False, metadata={"keyed": False})

    def __post_init__(self) -> None:
        check_name("split", self.split, ("all", *_ORDER))
        check_count("skip", self.skip, least=0)
        if self.max_words is not None:
            check_count("max_words", self.max_words)

    @classmethod
    def of(cls, source: str | Path, classes: Sequence[str] | None, options: Mapping[str, Any]) -> FileData:
        path = Path(source).expanduser()
        place, version = (str(path.resolve()), fingerprint(path)) if path.is_file() else (str(source), "")
        reading = _Reading(place, version, tuple(classes) if classes else None, json.dumps(options))
        return cls(_name(reading), "all", reading=reading)

    @property
    def title(self) -> str:
        return Path(self.reading.source).name

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(_read(self.reading).classes)

    @property
    def notes(self) -> list[str]:
        """Each guess that was made in reading it, and what was left out."""
        file = _read(self.reading)
        whole = _splits(self.reading, self.max_words)["all"][0]
        counts = {
            "Rows left out because their text or label is empty": file.empty_texts + file.empty_labels,
            "Rows left out because they repeat another's text": len(file.texts) - len(whole),
            f"Texts cut to {self.max_words} words": sum(_cut(text, self.max_words) != text for text in file.texts),
        }
        return [*map(_in_python, file.notes), *(f"{what}: {count:,}." for what, count in counts.items() if count)]

    @property
    def is_local(self) -> bool:
        return True

    @property
    def has_pairs(self) -> bool:
        return bool(_read(self.reading).first_texts)

    def part(self, split: str) -> Data:
        if split == "train" and self.has_pairs:
            raise DataError(f"{self.title} holds pairs, and victims are trained on single texts: use a trained model")
        return super().part(split)

    def read_by(self, classes: Sequence[str], trained_on: Data | None = None) -> FileData:
        """The labels as a model's classes. A model that was trained on this file is given its test split alone."""
        reading = self.reading if tuple(classes) == self.classes else self.reading.by(classes)
        name = _name(reading)
        seen = isinstance(trained_on, FileData) and (trained_on.name == name or trained_on.reading.rows == reading.rows)
        return replace(self, name=name, reading=reading, split="test" if seen and self.split == "all" else self.split)

    def check_agrees(self, corpus: Data) -> None:
        """A model that was trained on this file answers by place, so a corpus must have the same class in each."""
        places = [
            place if is_number(x) else Matcher(corpus.classes, {}).named(x) for place, x in enumerate(self.classes)
        ]
        if places != list(range(len(corpus.classes))):
            raise DataError(
                f"{self.title} has the classes {', '.join(self.classes)}, and {corpus.title} needs "
                f"{', '.join(corpus.classes)}: give those to Data.from_file as classes, with a label_map"
            )

    def _loaded(self) -> tuple[Sequence[Text], str]:
        return _splits(self.reading, self.max_words)[self.split]


@lru_cache(maxsize=4)
def _read(reading: _Reading) -> LabelledTexts:
    if reading.version and fingerprint(Path(reading.source)) != reading.version:
        raise DataError(f"{reading.source} has changed since it was read: call Data.from_file again")
    try:
        return read_labelled(reading.source, reading.classes, **json.loads(reading.options))
    except DataError as error:
        raise DataError(_in_python(str(error))) from error


@lru_cache(maxsize=64)
def _name(reading: _Reading) -> str:
    return f"file-{digest(_read(reading).classes, _splits(reading, None)['all'][1])[:8]}"


@lru_cache(maxsize=4)
def _splits(reading: _Reading, max_words: int | None) -> dict[str, tuple[Sequence[Text], str]]:
    """A whole text's hash decides its split, so neither the file's order nor a limit on words can."""
    file, seen = _read(reading), set()
    parts: dict[str, list[Text]] = {split: [] for split in _ORDER}
    for row in shuffled(texts_of(file), 0):
        kept = _cut(row.text, max_words)
        if (key := (row.first, kept.lower())) not in seen:
            seen.add(key)
            parts[_EIGHTHS[int(digest(row.text.lower().split()), 16) % len(_EIGHTHS)]].append(row.reworded(kept))
    parts["all"] = [text for split in _ORDER for text in parts[split]]
    return {split: (texts, digest(texts)) for split, texts in parts.items()}


def _cut(text: str, max_words: int | None) -> str:
    return " ".join(text.split()[:max_words]) if max_words and len(text.split()) > max_words else text


def _in_python(message: str) -> str:
    """The reader names the audit's flags."""
    flags = r"--(text-column|label-column|pair-columns|label-map|header|part|encoding)\b"
    return re.sub(flags, lambda flag: flag[1].replace("-", "_"), message.replace("--no-header", "header=False"))
