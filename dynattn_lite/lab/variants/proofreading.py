"""A defence that rewrites a text before the model reads it, and so needs no access to the model."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from numbers import Real

from rapidfuzz import process
from rapidfuzz.distance import OSA

from ..data import lexicons
from ..data.lexicons import wordnet_synonyms
from ..data.training_texts import TrainingTexts
from ..serving import Service
from ..serving.lab_defence import LabDefence
from .repeats import any_draws, once_each

_WORD = re.compile(r"[^\W_]+(?:['\u2019-][^\W_]+)*")
_EDGE = ""  # stands before a text's first word and after its last
_DISCOUNT = 0.75  # taken from each pair's count, and shared among all words by their frequency
_MOST_REMEMBERED = 2**16
_SHORTEST_TYPO = 4  # a shorter one is near to too many words


class Proofreader:
    """This did not work: a rule that edits words gives the attacker a lever, since typos can steer its edits.

    Called on a text, it undoes typos and far-fetched synonyms, by the words and word pairs of some English texts.

    Args:
        texts: Texts like those that the model will meet, such as its training texts. Their words are *known*.
        odds: A known word gives way to a synonym that is over so many times likelier between its two neighbours.
            With ``math.inf``, only unknown words change.

    >>> proofread = Proofreader(["a warm and funny film", "a waste of time"], odds=10)
    >>> proofread("a warm and funy film")
    'a warm and funny film'
    """

    def __init__(self, texts: Iterable[str], odds: float = 10) -> None:
        self.odds = checked_odds(odds)
        self._words: Counter[str] = Counter()
        self._pairs: Counter[tuple[str, str]] = Counter()
        if isinstance(texts, str):
            raise TypeError("texts must be a list of texts, not one text")
        for text in texts:
            words = [_folded(match[0]) for match in _words_of(text)]
            self._words.update([_EDGE, *words])
            self._pairs.update(pairwise([_EDGE, *words, _EDGE]))
        self._total = self._words.total()
        self._followers = Counter(first for first, _ in self._pairs)
        self._spellings = sorted(word for word in self._words if _has_letters(word))
        # WordNet lists a word's synonyms without their endings, so only this index leads from "adore" to "loved".
        self._replaces: dict[str, set[str]] = defaultdict(set)
        for word in self._spellings:
            for synonym in wordnet_synonyms(word):
                self._replaces[synonym.lower()].add(word)
        if not self._replaces:
            raise ValueError("a proofreader needs English texts, and these hold no word that WordNet has")
        self._remembered: dict[str, list[str]] = {}  # an lru_cache could not be sent to another process

    def __call__(self, text: str) -> str:
        text = self._rejoined(text)
        found = _words_of(text)
        words = [_EDGE, *(_folded(match[0]) for match in found), _EDGE]
        pieces, end = [], 0
        for match, before, word, after in zip(found, words, words[1:], words[2:], strict=False):
            if (meant := self._meant(before, word, after)) != word:
                pieces += [text[end : match.start()], _in_the_case_of(match[0], meant)]
                end = match.end()
        return "".join([*pieces, text[end:]])

    def knows(self, word: str) -> bool:
        """Whether its texts hold the word, in any case."""
        return bool(word) and _folded(word) in self._words

    def _rejoined(self, text: str) -> str:
        """Without each space that cuts a known word in two, unless both halves are known too."""
        pieces, end = [], 0
        for left, right in pairwise(_words_of(text)):
            apart = left.start() == end > 0 or text[left.end() : right.start()] != " "
            if not apart and self.knows(left[0] + right[0]) and not (self.knows(left[0]) and self.knows(right[0])):
                pieces.append(text[end : left.end()])
                end = right.start()
        return "".join([*pieces, text[end:]])

    def _meant(self, before: str, word: str, after: str) -> str:
        def fit(each: str) -> float:
            return self._chance(before, each) * self._chance(each, after)

        best = max(self._candidates(word), key=fit, default=word)
        return best if word not in self._words or fit(best) > self.odds * fit(word) else word

    def _chance(self, first: str, second: str) -> float:
        """That one word follows another, by absolute discounting. An unknown word counts as seen once."""
        alone = self._words.get(second, 1) / self._total
        if first not in self._words:
            return alone
        together = max(self._pairs[first, second] - _DISCOUNT, 0)
        return (together + _DISCOUNT * self._followers[first] * alone) / self._words[first]

    def _candidates(self, word: str) -> list[str]:
        if (found := self._remembered.get(word)) is None:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            found = self._remembered[word] = self._find_candidates(word)
        return found

    def _find_candidates(self, word: str) -> list[str]:
        """The known words that this one may stand for, sorted so that a tie always goes the same way."""
        if not _has_letters(word):
            return []
        replaced = self._replaces.get(word, set())
        if word in self._words:
            return sorted(replaced - {word})
        if synonyms := wordnet_synonyms(word):  # a real word is no typo
            return sorted(replaced or self._words.keys() & map(str.lower, synonyms))
        return self._respelt(re.sub(r"(.)\1{2,}", r"\1\1", word))

    def _respelt(self, typo: str) -> list[str]:
        """The one known word within an edit, if there is only one. An attacker could steer a guess."""
        if typo in self._words:
            return [typo]
        near = process.extract(typo, self._spellings, scorer=OSA.distance, score_cutoff=1, limit=2)
        return [near[0][0]] if len(near) == 1 and len(typo) >= _SHORTEST_TYPO else []


@dataclass(frozen=True)
class Proofread(LabDefence):
    """A `Proofreader` of the victim's own training texts, in front of the tokenizer."""

    odds: float
    reads_training_texts = True
    word_lists = ("wordnet",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "odds", checked_odds(self.odds))

    @contextmanager
    def around(self, service: Service) -> Iterator[None]:
        """Many of an attacker's candidates read alike afterwards, so each reading is run once."""
        shortcut = nullcontext() if any_draws(service) else once_each(service, tuple)
        with service.rewriting(proofreader_of(service.training, self.odds)), shortcut:
            yield


def proofreader_of(texts: TrainingTexts, odds: float) -> Proofreader:
    return _proofreader(texts, odds, lexicons.find("wordnet").stat().st_ctime_ns)


@lru_cache(maxsize=4)
def _proofreader(texts: TrainingTexts, odds: float, _wordnet_changed: int) -> Proofreader:
    return Proofreader(texts, odds)


def checked_odds(odds: float) -> float:
    if isinstance(odds, bool) or not isinstance(odds, Real) or math.isnan(odds) or odds < 1:
        raise ValueError(f"odds must be a number of 1 or more, not {odds!r}")
    return float(odds)


def _words_of(text: str) -> list[re.Match[str]]:
    if not isinstance(text, str):
        raise TypeError(f"a proofreader reads one str at a time, not a {type(text).__name__}")
    return list(_WORD.finditer(text))


def _folded(word: str) -> str:
    return word.lower().replace("\u2019", "'")


def _has_letters(word: str) -> bool:
    return any(each.isalpha() for each in word)


def _in_the_case_of(written: str, word: str) -> str:
    if written.isupper() and len(written) > 1:
        return word.upper()
    return word.capitalize() if written[0].isupper() else word
