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
from .sources import SOURCES, DataError, Text, local_files, read_file, read_hub
from .table import SPLITS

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
        from .from_file import FileData

        return replace(FileData.of(source, classes, reading), max_words=max_words)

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
        if n is not None and n > (count := self.count()):
            raise DataError(f"{n} texts were asked for, and the {self.split} split of {self.title} has {count}")
        return list(self.view()[:n])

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
