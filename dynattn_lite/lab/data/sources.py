"""Each corpus, and how it is read from a file or streamed from the Hugging Face hub."""

import gzip
import html
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import multimode
from typing import Any, NamedTuple

from tqdm import tqdm

from ..support import paths
from ..support.keys import digest


class DataError(ValueError):
    """A corpus or a word list cannot be found or read."""


class Text(NamedTuple):
    text: str
    label: int | None = None

    @property
    def id(self) -> str:
        return digest(self.text)

    @property
    def first(self) -> str | None:
        """What the model reads before it, if it is a `Pair`."""
        return None

    def reworded(self, text: str) -> "Text":
        if self.first is None:
            return Text(text, self.label)
        return Pair(text, self.label, self.first)


class Pair(Text):
    """Two texts that a model reads together. `text` is the second, which an attack edits.

    It holds three values, so code that unpacks a text and a label fails, and never drops the first text.
    """

    __slots__ = ()

    def __new__(cls, text: str, label: int | None, first: str) -> "Pair":
        return tuple.__new__(cls, (text, label, first))  # type: ignore[arg-type, unused-ignore]

    @property
    def id(self) -> str:
        return digest(self.first, self.text)

    @property
    def first(self) -> str:
        return str([*self][2])

    def __repr__(self) -> str:
        return f"Pair(text={self.text!r}, label={self.label}, first={self.first!r})"


def texts_of(file: Any) -> list[Text]:
    """The rows of a file that `read_labelled` has read."""
    if file.first_texts:
        return [Pair(*row) for row in zip(file.texts, file.labels, file.first_texts, strict=True)]
    return [Text(*row) for row in zip(file.texts, file.labels, strict=True)]


def shuffled(texts: Sequence[Text], seed: int) -> list[Text]:
    """Each distinct text once, in an order that follows from the seed and not from the order given.

    A repeated text takes its commonest label, and is left out if two tie.
    """
    copies = defaultdict(list)
    for text in texts:
        parts = [" ".join(text.text.lower().split())]
        if text.first is not None:
            parts.insert(0, " ".join(text.first.lower().split()))
        copies[digest(seed, *parts)].append(text)
    distinct = []
    for key in sorted(copies):
        label, *tied = multimode(text.label for text in copies[key])
        if not tied:
            spelling = min(copies[key])
            distinct.append(type(spelling)(spelling.text, label, *spelling[2:]))
    return distinct


@dataclass(frozen=True)
class Source:
    """`files` and `hub_splits` name the corpus's parts: a training and a test part, or a single one."""

    files: tuple[str, ...]
    hub: tuple[str, ...] = ()
    hub_splits: tuple[str, ...] = ("train", "test")
    convert: Callable[[Mapping[str, Any]], Text] = lambda row: Text(row["text"], row["label"])
    classes: tuple[str, ...] = ()
    truncate: bool = False  # shorten long texts rather than leave them out
    trains: bool = False  # a single part gives training texts too


def _tweet(row: Mapping[str, Any]) -> Text:
    text = re.sub(r"https?://\S+", "http", re.sub(r"@\w+", "@user", html.unescape(row["tweet"])))
    return Text(text, int(row["class"] != 2))  # hate speech, offensive, neither


def _paragraph(row: Mapping[str, Any]) -> Text:
    text = re.sub(r" @([-,.])@ ", r"\1", row["text"]).strip()
    if text.startswith("=") or len(text.split()) < 10:  # a heading or a fragment; empty texts are dropped later
        return Text("")
    return Text(text)


_POLARITY = ("negative", "positive")
SOURCES = {
    "sample": Source(("sentence_polarity_train", "sentence_polarity_test"), classes=_POLARITY),
    "amazon": Source(
        ("amazon_train", "amazon_test"),
        ("fancyzhx/amazon_polarity",),
        convert=lambda row: Text(f"{row['title']}: {row['content']}", row["label"]),
        classes=_POLARITY,
    ),
    "twitter": Source(
        ("twitter_train", "twitter_test"),
        ("tdavidson/hate_speech_offensive",),
        ("train",),
        _tweet,
        ("clean", "toxic"),
        trains=True,
    ),
    "enron": Source(("enron_train", "enron_test"), ("SetFit/enron_spam",), classes=("ham", "spam"), truncate=True),
    "yelp": Source(
        ("yelp_test",),
        ("fancyzhx/yelp_polarity",),
        ("test",),
        lambda row: Text(row["text"].replace("\\n", " ").replace('\\"', '"'), row["label"]),
        _POLARITY,
    ),
    "ted": Source(
        ("ted",),
        ("sentence-transformers/parallel-sentences-talks", "en-de"),
        ("train",),  # the other split has 991 sentences, too few for the paper's scale
        lambda row: Text(row["english"]),
    ),
    "headlines": Source(
        ("wikinews_headlines",),
        ("sentence-transformers/sentence-compression",),
        ("train",),
        lambda row: Text(row["text"]),
    ),
    "wikitext": Source(
        ("wikitext2",), ("Salesforce/wikitext", "wikitext-2-v1"), ("train",), _paragraph, truncate=True, trains=True
    ),
}


def local_files(name: str) -> tuple[Path, ...]:
    """The corpus's files in the package or in DYNATTN_DATA_DIR: all of them, or none."""
    source = SOURCES[name]
    names = [f"{file}.jsonl.gz" for file in source.files]
    if not source.hub:
        return tuple(paths.bundled("data", "sample", file) for file in names)
    found = tuple(filter(None, map(paths.user_file, names)))
    if 0 < len(found) < len(names):
        raise DataError(f"DYNATTN_DATA_DIR holds {found[0].name} alone, and {name} needs {' and '.join(names)}")
    return found


def read_file(path: Path, classes: int) -> Iterator[Text]:
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield _parse(line, classes, f"{path.name}, line {number}")
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise DataError(f"{path.name} is not a whole gzip file of UTF-8 text: {error}") from error


def read_hub(name: str, split: str) -> Iterator[Text]:
    import datasets

    source = SOURCES[name]
    try:
        rows = datasets.load_dataset(*source.hub, split=split, streaming=True)
        yield from map(source.convert, tqdm(rows, f"streaming {name} {split}", unit="row", mininterval=5, leave=False))
    except Exception as error:  # datasets has a different error for each way of being offline
        files = " and ".join(f"{file}.jsonl.gz" for file in source.files)
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise DataError(
            f"cannot stream {source.hub[0]} ({cause}). Try again, or put {files} in DYNATTN_DATA_DIR"
        ) from error


def _parse(line: str, classes: int, where: str) -> Text:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        raise DataError(f"{where} is not JSON: {error.msg}") from error
    if not isinstance(row, dict) or not isinstance(row.get("text"), str):
        raise DataError(f'{where} has no string under "text"')
    if not classes:
        return Text(row["text"])
    if row.get("label") not in range(classes):
        raise DataError(f'{where} needs a "label" from 0 to {classes - 1}, not {row.get("label")!r}')
    return Text(row["text"], int(row["label"]))
