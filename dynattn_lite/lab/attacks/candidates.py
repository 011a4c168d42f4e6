"""The words that the greedy search may put in a word's place: its synonyms and its typos."""

import random
import re
import string
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from ..data import lexicons

WORD = re.compile(r"[^\W_]+(?:['’][^\W_]+)*")
SYNONYMS_PER_WORD = 10
TYPOS_PER_WORD = 6
SHORTEST_MISSPELT = 4  # letters; a reader cannot recognise a shorter word once it has a typo
LONGEST_WORD = 30  # a longer run of letters is an address, or a script that has no spaces
WRONG_LETTERS = string.ascii_lowercase + "-.*1"
# WordNet offers obscenities and slurs for harmless words, such as "love". They would change what a text says.
OBSCENITIES = frozenset(Path(__file__).with_name("obscenities.txt").read_text().split())


def candidates(word: str, neighbours: Mapping[str, Sequence[str]], rng: random.Random) -> list[str]:
    """Typos and synonyms of a word. `neighbours` holds synonyms to add to WordNet's.

    A typo comes first, because it best shows whether the word matters. The others follow in random order.
    """
    if len(word) > LONGEST_WORD or any(map(str.isdigit, word)):
        return []

    found = []
    if len(word) >= SHORTEST_MISSPELT:
        for _ in range(TYPOS_PER_WORD):
            found.append(typo(word, rng))
    lower = word.lower()
    if lower not in lexicons.stopwords():  # WordNet reads "it" as information technology
        synonyms = _wordnet_synonyms(lower)
        chosen = rng.sample(synonyms, min(SYNONYMS_PER_WORD, len(synonyms)))
        for synonym in (*neighbours.get(lower, ()), *chosen):
            found.append(_in_case_of(word, synonym))

    allowed = []
    for candidate in dict.fromkeys(found):
        if candidate.lower() != lower and candidate.lower() not in OBSCENITIES:
            allowed.append(candidate)
    others = allowed[1:]
    rng.shuffle(others)
    return allowed[:1] + others


def typo(word: str, rng: random.Random) -> str:
    """The word with one inner letter added, replaced, dropped or swapped with the next."""
    place = rng.randrange(1, len(word) - 1)
    head, letter, tail = word[:place], word[place], word[place + 1 :]
    kind = rng.choice(("add", "replace", "drop", "swap"))
    if kind == "add":
        return head + rng.choice(WRONG_LETTERS) + letter + tail
    if kind == "replace":
        return head + rng.choice(WRONG_LETTERS) + tail
    if kind == "drop":
        return head + tail
    return head + tail[0] + letter + tail[1:]


@lru_cache(maxsize=2**15)
def _wordnet_synonyms(word: str) -> list[str]:
    synonyms = lexicons.wordnet_synonyms(word) - OBSCENITIES - {word}
    return sorted(filter(str.isalpha, synonyms))


def _in_case_of(word: str, synonym: str) -> str:
    if len(word) > 1 and word.isupper():
        return synonym.upper()
    if word[0].isupper():
        return synonym[:1].upper() + synonym[1:]
    return synonym
