"""The words that training may put in a word's place: its typos, and its synonyms in WordNet."""

import random
import re
import string
from functools import lru_cache

from ..data import lexicons
from ..support.typos import slips

_WORD = re.compile(r"([^\W\d_]+(?:['’][^\W\d_]+)*)")
_LONGEST_WORD = 30  # a longer run of letters is an address, or a script that has no spaces
_FOREIGN_LETTERS = "".join(map(chr, [*range(0x250, 0x270), *range(0x3B1, 0x3CA), *range(0x430, 0x460)]))
_WRONG_LETTERS = string.ascii_lowercase + string.digits + _FOREIGN_LETTERS
_SYNONYM_SHARE, _WRONG_LETTER_SHARE = 0.6, 0.25


def pieces_of(text: str) -> list[str]:
    """Words at the odd places, and what lies between them at the even ones."""
    return _WORD.split(text)


def can_change(piece: str) -> bool:
    return 1 < len(piece) <= _LONGEST_WORD and bool(_WORD.fullmatch(piece))


def has_synonyms(word: str) -> bool:
    """A stop word has none here, because WordNet reads "it" as information technology."""
    return word.lower() not in lexicons.stopwords()


def stand_in(word: str, luck: random.Random) -> str:
    synonyms, typos = _options(word)
    if synonyms and luck.random() < _SYNONYM_SHARE:
        return luck.choice(synonyms)
    if typos and luck.random() > _WRONG_LETTER_SHARE:
        return luck.choice(typos)
    place = luck.randrange(len(word))
    return word[:place] + luck.choice(_WRONG_LETTERS) + word[place + 1 :]


@lru_cache(maxsize=2**15)
def _options(word: str) -> tuple[list[str], list[str]]:
    synonyms = lexicons.wordnet_synonyms(word) if has_synonyms(word) else set()
    return sorted(each for each in synonyms if each.lower() != word.lower() and _WORD.fullmatch(each)), slips(word)
