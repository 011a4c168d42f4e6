"""Training, validation and test texts that never overlap, in one fixed order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from ..keys import check_count, check_name, digest
from .sources import SOURCES, DataError, Text, local_files, read_file, read_hub

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Data:
    """One split of a corpus.

    Args:
        name: ``sample``, ``amazon``, ``twitter``, ``enron``, ``yelp``, ``ted``, ``headlines`` or ``wikitext``.
        split: ``train``, ``validation`` or ``test``.
        max_words: Longer texts are left out, except e-mails and WikiText paragraphs, which are cut.
    """

    name: str
    split: str = "test"
    max_words: int | None = None

    def __post_init__(self) -> None:
        check_name("data set", self.name, SOURCES)
        check_name("split", self.split, SPLITS)
        if self.max_words is not None:
            check_count("max_words", self.max_words)

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each label; empty for an unlabelled corpus."""
        return SOURCES[self.name].classes

    @property
    def is_local(self) -> bool:
        return bool(local_files(self.name))

    def part(self, split: str) -> Data:
        """Another split of the same corpus."""
        return replace(self, split=split)

    def texts(self, n: int | None = None) -> list[Text]:
        """The first n ``(text, label)`` pairs, or all of them."""
        texts = self._loaded()[0]
        if n is not None and n > len(texts):
            raise DataError(f"{n} texts were asked for, and the {self.split} split of {self.name} has {len(texts)}")
        return texts[:n]

    def fingerprint(self) -> str:
        return self._loaded()[1]

    def _loaded(self) -> tuple[list[Text], str]:
        files = tuple((path, path.stat().st_mtime_ns) for path in local_files(self.name))
        return _load(self.name, self.max_words, files)[self.split]


@lru_cache(maxsize=4)
def _load(name: str, max_words: int | None, files: tuple[tuple[Path, int], ...]) -> dict[str, tuple[list[Text], str]]:
    source = SOURCES[name]
    parts = [read_file(path, len(source.classes)) for path, _ in files] or read_hub(name)
    *train, test = (_tidy(part, max_words, source.truncate) for part in parts)
    # A text's split follows from its hash, so neither a file's order nor a repeat can move it.
    splits: dict[str, list[Text]] = {split: [] for split in SPLITS}
    if train:
        splits["test"] = list(test.values())
        shares = ["validation"] + ["train"] * 7
        rest = {key: text for key, text in train[0].items() if key not in test}
    else:
        shares = ["validation", "test"] + ["train" if source.trains else "test"] * 6
        rest = test
    for key, text in rest.items():
        splits[shares[int(key, 16) % len(shares)]].append(text)
    return {split: (texts, digest(texts)) for split, texts in splits.items()}


def _tidy(texts: Iterable[Text], max_words: int | None, truncate: bool) -> dict[str, Text]:
    """Each distinct text within the length limit, under its case-blind hash and shuffled by it."""
    kept: dict[str, Text] = {}
    for text, label in texts:
        words = (text or "").split()
        if words and (truncate or max_words is None or len(words) <= max_words):
            text = " ".join(words[:max_words])
            kept.setdefault(digest(text.lower()), Text(text, label))
    return dict(sorted(kept.items()))
