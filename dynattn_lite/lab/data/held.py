"""A user's own labelled texts, in the shape that experiments expect of a corpus."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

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


def labelled(texts: Iterable[str], labels: Iterable[Any], classes: Sequence[str]) -> list[Text]:
    """Two lists of a user's, checked. A label is a class's index or its name."""
    import pandas as pd

    if isinstance(texts, str):
        raise TypeError("texts must be a list of texts, not one string")
    if isinstance(texts, pd.Series) and isinstance(labels, pd.Series):
        ours, theirs = list(texts.index), list(labels.index)
        if ours != theirs and set(ours) == set(theirs):
            raise ValueError("texts and labels have one index in two orders: take both from one table, or pass lists")
    texts, labels = list(texts), list(map(_plain, labels))
    if not texts or len(texts) != len(labels):
        raise ValueError(f"give texts and one label for each: got {len(texts)} and {len(labels)}")
    indices: dict[Any, int] = {}
    for index, name in enumerate(classes):
        indices[index] = indices[name] = index
    for place, (text, label) in enumerate(zip(texts, labels, strict=True)):
        if not isinstance(text, str) or not text.strip():
            raise ValueError(f"texts[{place}] is {text!r}, not a text")
        if not isinstance(label, Real | str) or label not in indices:
            raise ValueError(
                f"labels[{place}] is {label!r}: use 0 to {len(classes) - 1}, or one of {list(classes)}. "
                "Those names are the model's config.id2label"
            )
    return [Text(str(text), indices[label]) for text, label in zip(texts, labels, strict=True)]


def _plain(label: Any) -> Any:
    if hasattr(label, "squeeze"):  # a tensor or a NumPy value
        return label.squeeze().tolist()
    return label
