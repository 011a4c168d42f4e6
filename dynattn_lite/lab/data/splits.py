"""Training, validation and test texts that never overlap, in one fixed order."""

from __future__ import annotations

import sqlite3
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..support import paths
from ..support.keys import fingerprint
from ..support.validation import check_count, check_name
from . import origins, table
from .reading import SPLIT_ORDER, Reading, cut, in_python, name_of, read, splits_of
from .sources import SOURCES, DataError, Text, local_files, read_file, read_hub
from .table import SPLITS
from .userdata import is_table
from .userdata.labels import Matcher
from .userdata.vocabulary import is_number

_Splits = dict[str, tuple[Sequence[Text], str]]


@dataclass(frozen=True)
class Data:
    """One split of a corpus.

    Args:
        name: ``sample``, ``amazon``, ``twitter``, ``enron``, ``yelp``, ``ted``, ``headlines`` or ``wikitext``.
        split: ``train``, ``validation`` or ``test``.
        max_words: Longer texts are left out, except e-mails and WikiText paragraphs, which are cut.
        full: Read the whole corpus on the Hugging Face hub, and not the book's sample of it.
        skip: Leave out the first so many texts, such as those that an earlier study has used.

    >>> films = Data("sample", max_words=20)
    >>> films.classes, len(films.part("train").texts(5))
    (('negative', 'positive'), 5)
    """

    name: str
    split: str = "test"
    max_words: int | None = None
    full: bool = field(default=False, metadata={"keyed": False})  # the fingerprint tells the two apart
    skip: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        check_name("data set", self.name, SOURCES)
        check_name("split", self.split, SPLITS)
        if self.max_words is not None:
            check_count("max_words", self.max_words)
        check_count("skip", self.skip, least=0)
        if not isinstance(self.full, bool):
            raise TypeError(f"full must be True or False, not {self.full!r}")

    @staticmethod
    def from_file(
        source: str | Path, classes: Sequence[str] | None = None, *, max_words: int | None = None, **reading: Any
    ) -> Data:
        """All the distinct texts of your own file, or of a hub data set, in a fixed random order.

        Each experiment matches the labels to its victim's classes. `part` gives splits that never overlap: five
        eighths to train, one to validate and two to test. A victim that is trained on the file meets the last alone.

        Args:
            source: The file, in any format that an audit reads.
            classes: The labels' names, in order. Default: those in the file.
            max_words: Longer texts are cut.
            reading: ``text_column``, ``label_column``, ``label_map`` and the rest, as for `audit`.
        """
        if is_table(source):
            raise TypeError("from_file takes a path or a hub name: give a DataFrame or a Dataset to Data.from_table")
        return FileData.of(Reading.of_file(source, _listed(classes), reading), max_words)

    @staticmethod
    def from_table(
        table: Any, classes: Sequence[str] | None = None, *, max_words: int | None = None, **reading: Any
    ) -> Data:
        """The same as `from_file`, for a pandas DataFrame or a ``datasets.Dataset``.

        The rows are copied, and their content names their records. A file with the same rows shares those records.

        >>> import pandas as pd
        >>> frame = pd.DataFrame({"text": ["Win a prize now", "See you at six"], "label": ["spam", "ham"]})
        >>> Data.from_table(frame).classes
        ('ham', 'spam')
        """
        if not is_table(table):
            raise TypeError(f"from_table takes a pandas DataFrame or a datasets.Dataset, not {type(table).__name__}")
        return FileData.of(Reading.of_table(table, _listed(classes), reading), max_words)

    @property
    def title(self) -> str:
        return self.name

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each label; empty for an unlabelled corpus."""
        return SOURCES[self.name].classes

    @property
    def is_local(self) -> bool:
        """Whether a stored record counts only if it has this corpus's fingerprint."""
        return self.full or bool(local_files(self.name) or origins.cached(self.name))

    def part(self, split: str) -> Data:
        """Another split of the same corpus."""
        return replace(self, split=split, skip=0)

    def texts(self, n: int | None = None) -> list[Text]:
        """The first n ``(text, label)`` pairs, or all of them."""
        texts = self.view()
        if n is not None and n > len(texts):
            raise DataError(f"{n} texts were asked for, and the {self.split} split of {self.title} has {len(texts)}")
        return list(texts[:n])

    def view(self) -> Sequence[Text]:
        """All the texts, to index, slice or loop over. Those of a full corpus stay on disk."""
        return self._loaded()[0][self.skip :]

    def count(self) -> int:
        """The number of texts."""
        return len(self.view())

    def fingerprint(self) -> str:
        return self._loaded()[1]

    def _loaded(self) -> tuple[Sequence[Text], str]:
        files = local_files(self.name)
        if self.full and not files:
            path = _streamed(self.name, self.max_words)
            return _open(path, path.stat().st_ctime_ns)[self.split]
        files = files or origins.fetch(self.name)
        return _load(self.name, self.max_words, files, tuple(map(fingerprint, files)))[self.split]


@dataclass(frozen=True)
class FileData(Data):
    """A user's file or table. Its name is a hash of its rows, so records hold no path."""

    reading: Reading = field(kw_only=True, repr=False, compare=False, metadata={"keyed": False})

    def __post_init__(self) -> None:
        check_name("split", self.split, ("all", *SPLIT_ORDER))
        check_count("skip", self.skip, least=0)
        if self.max_words is not None:
            check_count("max_words", self.max_words)

    @classmethod
    def of(cls, reading: Reading, max_words: int | None) -> FileData:
        return cls(name_of(reading), "all", max_words, reading=reading)

    @property
    def title(self) -> str:
        return Path(self.reading.source).name

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(read(self.reading).classes)

    @property
    def notes(self) -> list[str]:
        """Each choice that was made in reading it, and what was left out."""
        file = read(self.reading)
        distinct, _ = splits_of(self.reading, self.max_words)["all"]
        counts = {
            "Rows left out because their text or label is empty": file.empty_texts + file.empty_labels,
            "Rows left out because they repeat another's text": len(file.texts) - len(distinct),
            f"Texts cut to {self.max_words} words": sum(cut(text, self.max_words) != text for text in file.texts),
        }
        return [*map(in_python, file.notes), *(f"{what}: {count:,}." for what, count in counts.items() if count)]

    @property
    def is_local(self) -> bool:
        return True

    @property
    def has_pairs(self) -> bool:
        return bool(read(self.reading).first_texts)

    def part(self, split: str) -> Data:
        if split == "train" and self.has_pairs:
            raise DataError(f"{self.title} holds pairs, and victims are trained on single texts: use a trained model")
        return super().part(split)

    def read_by(self, classes: Sequence[str], trained_on: Data | None = None) -> FileData:
        """The labels as a model's classes. A model that was trained on these rows is given their test split alone."""
        reading = self.reading
        if tuple(classes) != self.classes:
            reading = reading.with_classes(classes)
        name, split = name_of(reading), self.split
        seen = isinstance(trained_on, FileData) and (trained_on.name == name or trained_on.reading.has_rows_of(reading))
        if seen and split == "all":
            split = "test"
        return replace(self, name=name, reading=reading, split=split)

    def check_agrees(self, corpus: Data) -> None:
        """A model that was trained on this file answers by place, so a corpus must have the same class in each."""
        matcher = Matcher(corpus.classes, {})
        agree = all(is_number(name) or matcher.named(name) == place for place, name in enumerate(self.classes))
        if not agree or len(self.classes) != len(corpus.classes):
            raise DataError(
                f"{self.title} has the classes {', '.join(self.classes)}, and {corpus.title} needs "
                f"{', '.join(corpus.classes)}: give those to Data.from_file as classes, with a label_map"
            )

    def _loaded(self) -> tuple[Sequence[Text], str]:
        return splits_of(self.reading, self.max_words)[self.split]


def as_data(data: Any) -> Data:
    """A `Data` as it is, or else a table or a file, read with no options."""
    if isinstance(data, Data):
        return data
    if is_table(data):
        return Data.from_table(data)
    if isinstance(data, str | Path):
        return Data.from_file(data)
    raise TypeError(f"data must be a Data, a DataFrame, a datasets.Dataset or a path, not {type(data).__name__}")


def _listed(classes: Sequence[str] | None) -> list[str]:
    """Class names as plain strings. They often come from a column, as a NumPy array."""
    if classes is None:
        return []
    if isinstance(classes, str):
        raise TypeError(f"classes must be a list of names, not the string {classes!r}: name a column with text_column")
    return list(map(str, classes))


@lru_cache(maxsize=4)
def _load(name: str, max_words: int | None, files: tuple[Path, ...], _fingerprints: tuple[str, ...]) -> _Splits:
    source = SOURCES[name]
    with closing(sqlite3.connect(":memory:")) as database:
        table.fill(database, source, [read_file(path, len(source.classes)) for path in files], max_words)
        return {split: (tuple(texts), mark) for split, (texts, mark) in table.read(database).items()}


def _streamed(name: str, max_words: int | None) -> Path:
    """The hub's corpus in the cache. It appears whole or not at all, with its fingerprints inside it."""
    source, path = SOURCES[name], paths.cache("hub", f"{name}-{max_words or 'all'}.sqlite")
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            print(f"Streaming all of {source.hub[0]}. Its terms are on its Hugging Face page.", file=sys.stderr)
            draft = path.with_suffix(".draft")
            draft.unlink(missing_ok=True)
            with closing(sqlite3.connect(draft)) as database:
                database.execute("PRAGMA journal_mode = OFF")  # a draft is never taken up again
                table.fill(database, source, [read_hub(name, split) for split in source.hub_splits], max_words)
            draft.replace(path)
    return path


@lru_cache(maxsize=4)
def _open(path: Path, _changed: int) -> _Splits:
    try:
        return table.read(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True, check_same_thread=False))
    except sqlite3.DatabaseError as error:
        raise DataError(f"{path} is damaged ({error}): delete it, and it is streamed again") from error
