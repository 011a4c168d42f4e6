"""The words that training may put in a word's place: its typos, and its synonyms in WordNet."""

import random
import re
import string
from functools import lru_cache

from ..attacks.candidates import SHORTEST_MISSPELT, typo
from ..data import lexicons
from ..support.typos import slips

_WORD = re.compile(r"([^\W\d_]+(?:['’][^\W\d_]+)*)")
_LONGEST_WORD = 30  # a longer run of letters is an address, or a script that has no spaces
_FOREIGN_LETTERS = "".join(map(chr, [*range(0x250, 0x270), *range(0x3B1, 0x3CA), *range(0x430, 0x460)]))
_WRONG_LETTERS = string.ascii_lowercase + string.digits + _FOREIGN_LETTERS
_SYNONYM_SHARE, _WRONG_LETTER_SHARE = 0.6, 0.25


def split_into_pieces(text: str) -> list[str]:
    """Words at the odd places, and what lies between them at the even ones."""
    return _WORD.split(text)


def can_change(piece: str) -> bool:
    return 1 < len(piece) <= _LONGEST_WORD and bool(_WORD.fullmatch(piece))


def has_synonyms(word: str) -> bool:
    """A stop word has none here, because WordNet reads "it" as information technology."""
    return word.lower() not in lexicons.stopwords()


def draw_replacement(word: str, rng: random.Random, attack_typos: float = 0) -> str:
    """A synonym, a typo, or the word with one wrong letter. A share of the typos are the greedy attack's."""
    synonyms, typos = _synonyms_and_typos(word)
    if synonyms and rng.random() < _SYNONYM_SHARE:
        return rng.choice(synonyms)
    if attack_typos and len(word) >= SHORTEST_MISSPELT and rng.random() < attack_typos:
        return typo(word, rng)
    if typos and rng.random() > _WRONG_LETTER_SHARE:
        return rng.choice(typos)
    position = rng.randrange(len(word))
    return word[:position] + rng.choice(_WRONG_LETTERS) + word[position + 1 :]


@lru_cache(maxsize=2**15)
def _synonyms_and_typos(word: str) -> tuple[list[str], list[str]]:
    related = lexicons.wordnet_synonyms(word) if has_synonyms(word) else set()
    synonyms = sorted(other for other in related if other.lower() != word.lower() and _WORD.fullmatch(other))
    return synonyms, slips(word)
