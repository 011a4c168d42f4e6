"""A user's own labelled texts, in the shape that experiments expect of a corpus."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import multimode

from ..support.keys import digest
from .sources import DataError, Text
from .splits import Data


@dataclass(frozen=True)
class OwnData(Data):
    """Texts held in memory. `content` stands for them in keys, so a longer `rows` adds to the same records."""

    content: str = ""
    rows: tuple[Text, ...] = field(default=(), repr=False, compare=False, metadata={"keyed": False})
    labels: tuple[str, ...] = field(default=(), repr=False, compare=False, metadata={"keyed": False})

    def __post_init__(self) -> None:
        """The name is no corpus's, so there is nothing to look up."""

    @classmethod
    def of(cls, texts: Sequence[Text], classes: Sequence[str], split: str, keep: int | None = None) -> OwnData:
        """Only the first `keep` texts are held, because they travel with every task."""
        return cls("own", split, content=digest(list(texts)), rows=tuple(texts[:keep]), labels=tuple(classes))

    def shortened(self, words: int) -> OwnData:
        """The same texts, each cut to its first so many words."""
        rows = tuple(row.reworded(" ".join(row.text.split()[:words])) for row in self.rows)
        return replace(self, max_words=words, rows=rows)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels

    @property
    def is_local(self) -> bool:
        return True

    @property
    def has_pairs(self) -> bool:
        return bool(self.rows) and self.rows[0].first is not None

    def part(self, split: str) -> Data:
        raise DataError("these texts have no other splits")

    def _loaded(self) -> tuple[list[Text], str]:
        return list(self.rows), self.content


def shuffled(texts: Sequence[Text], seed: int) -> list[Text]:
    """Each distinct text once, in an order that follows from the seed and not from the order given.

    A repeated text takes its commonest label, and is left out if two tie.
    """
    copies = defaultdict(list)
    for text in texts:
        parts = [text.text] if text.first is None else [text.first, text.text]
        copies[digest(seed, *(" ".join(part.lower().split()) for part in parts))].append(text)
    distinct = []
    for key in sorted(copies):
        label, *tied = multimode(text.label for text in copies[key])
        if not tied:
            spelt = min(copies[key])
            distinct.append(type(spelt)(spelt.text, label, *spelt[2:]))
    return distinct
