"""One way of reading a user's file or table, and the splits that follow from it."""

import hashlib
import json
import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from ..support.keys import digest, fingerprint
from .sources import DataError, Text, shuffled, texts_of
from .userdata import LabelledTexts, read_labelled, title_of
from .userdata.frames import read_table
from .userdata.labels import Matcher

SPLIT_ORDER = ("test", "train", "validation")  # in the whole file, so that the texts which choose a setting come last
_EIGHTHS = ["validation", "test", "test", *["train"] * 5]
_FLAGS = re.compile(r"--(text-column|label-column|pair-columns|label-map|header|part|encoding|delimiter|quote)\b")


@dataclass(frozen=True)
class Reading:
    """A source and the options to read it with. It is hashable, so each process reads the source once."""

    source: str
    version: str  # a hash of the content; empty for a hub data set
    classes: tuple[str, ...]
    options: str  # as JSON
    table: bytes = field(default=b"", compare=False, repr=False)  # as bytes, which go quickly to a worker

    @classmethod
    def of_file(cls, source: str | Path, classes: Sequence[str], options: Mapping[str, Any]) -> Self:
        path = Path(source).expanduser()
        if path.exists():
            return cls(str(path.resolve()), fingerprint(path), tuple(classes), json.dumps(options))
        return cls(str(source), "", tuple(classes), json.dumps(options))

    @classmethod
    def of_table(cls, source: Any, classes: Sequence[str], options: Mapping[str, Any]) -> Self:
        """The table is copied, so a later edit of it changes nothing here."""
        options = dict(options)
        try:
            table = read_table(source, options.pop("part", None))
        except DataError as error:
            raise DataError(in_python(f"{title_of(source)}: {error}")) from error
        content = json.dumps([table.names, table.class_names, table.rows, table.notes])
        return cls(
            source=title_of(source),
            version=hashlib.sha256(content.encode()).hexdigest(),
            classes=tuple(classes),
            options=json.dumps(options),
            table=pickle.dumps(table),
        )

    def has_rows_of(self, other: "Reading") -> bool:
        """Whether both read the same table, or the same part of one file."""
        if self.table or other.table:
            return self.version == other.version
        same_part = json.loads(self.options).get("part") == json.loads(other.options).get("part")
        return self.source == other.source and same_part

    def with_classes(self, classes: Sequence[str]) -> Self:
        """If this reading was given classes, each label keeps the meaning that they gave it."""
        options = json.loads(self.options)
        if self.classes:
            by_place = Matcher(self.classes, {}).unnamed or Matcher(classes, {}).unnamed
            meant = {value: place if by_place else self.classes[place] for value, place in read(self).label_map.items()}
            options["label_map"] = (options.get("label_map") or {}) | meant
        return replace(self, classes=tuple(classes), options=json.dumps(options))


@lru_cache(maxsize=4)
def read(reading: Reading) -> LabelledTexts:
    source = reading.source
    if reading.table:
        source = pickle.loads(reading.table)  # our own copy, from `of_table`
    elif reading.version and fingerprint(Path(source)) != reading.version:
        raise DataError(f"{source} has changed since it was read: call Data.from_file again")
    try:
        return read_labelled(source, reading.classes, **json.loads(reading.options))
    except DataError as error:
        raise DataError(in_python(str(error))) from error


@lru_cache(maxsize=16)
def name_of(reading: Reading) -> str:
    """A hash of the classes and the rows, which is the same for a table and for a file wherever it lies."""
    _, content = splits_of(reading, None)["all"]
    return f"file-{digest(read(reading).classes, content)[:8]}"


@lru_cache(maxsize=4)
def splits_of(reading: Reading, max_words: int | None) -> dict[str, tuple[Sequence[Text], str]]:
    """A whole text's hash decides its split, so neither the file's order nor a limit on words can."""
    splits: dict[str, list[Text]] = {"test": [], "train": [], "validation": [], "all": []}
    seen = set()
    for row in shuffled(texts_of(read(reading)), 0):
        kept = cut(row.text, max_words)
        if (row.first, kept.lower()) in seen:
            continue
        seen.add((row.first, kept.lower()))
        eighth = int(digest(row.text.lower().split()), 16) % len(_EIGHTHS)
        splits[_EIGHTHS[eighth]].append(row.reworded(kept))
    for split in SPLIT_ORDER:
        splits["all"] += splits[split]
    return {split: (texts, digest(texts)) for split, texts in splits.items()}


def cut(text: str, max_words: int | None) -> str:
    if max_words is None or len(text.split()) <= max_words:
        return text
    return " ".join(text.split()[:max_words])


def in_python(message: str) -> str:
    """The reader's message with keyword arguments in place of the command line's flags."""
    message = message.replace("--no-header", "header=False")
    return _FLAGS.sub(lambda flag: flag[1].replace("-", "_"), message)
