"""What a victim was trained on, for the defences and the attackers that read it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from ...defences.words import words_in
from .held import OwnData
from .splits import Data


@dataclass(frozen=True)
class TrainingTexts:
    """The first `count` texts of a split, or all. They are read only when they are needed."""

    data: Data
    count: int | None = None
    fingerprint: str = field(init=False)  # what is learnt from them is cached, and a corpus can be replaced

    def __post_init__(self) -> None:
        object.__setattr__(self, "fingerprint", self.data.fingerprint())

    def __iter__(self) -> Iterator[str]:
        return (text for text, _ in islice(self.data.view(), self.count))

    def common_words(self, count: int) -> tuple[str, ...]:
        """The words that they hold at least so often."""
        return tuple(word for word, times in _word_counts(self).items() if times >= count)

    def held(self) -> "TrainingTexts":
        """The same in memory, for a machine that lacks the corpus."""
        return TrainingTexts(OwnData.of(self.data.view()[: self.count], self.data.classes, "train"))


@lru_cache(maxsize=4)
def _word_counts(texts: TrainingTexts) -> Counter[str]:
    return Counter(word for text in texts for word in words_in(text))
