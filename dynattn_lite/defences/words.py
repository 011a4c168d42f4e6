"""Which tokens belong to words that are not on a list.

Tokens are turned back into text, so a word is the same word however a tokenizer cuts it.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ..engine.tokens import probe

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # in Chinese and Japanese, each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_UNSPELT = "X"  # stands for the unknown token: folded text has no capitals, so no list holds it
_PART_OF_A_CHARACTER = "\ufffd"
_MOST_PARTS = 8


def words_in(text: str) -> list[str]:
    """Runs of letters and digits, without case or accents, which some tokenizers drop."""
    return _WORD.findall(_folded(text))


class WordList:
    def __init__(self, tokenizer: Any, words: Iterable[str]) -> None:
        self.tokenizer, self.words = tokenizer, frozenset(words)
        self.blank = next(each for each in (tokenizer.unk_token_id, tokenizer.eos_token_id, 0) if each is not None)
        self.opening = tuple(tokenizer.convert_ids_to_tokens(probe(tokenizer, framed=False)))

    def missing(self, ids: Tensor, text: Tensor) -> Tensor:
        """True for each token, of those that `text` marks, that holds part of a word not on the list."""
        rows = [tuple(row) for row in ids.masked_fill(~text, -1).tolist()]
        found = {row: self._missing(row) for row in set(rows)}
        return torch.tensor([found[row] for row in rows], device=ids.device)

    def _missing(self, row: tuple[int, ...]) -> list[bool]:
        sizes, pieces = zip(*self._pieces(row), strict=True)
        unknown = _WORD.sub(lambda word: word[0] if word[0] in self.words else "\0" * len(word[0]), "".join(pieces))
        ends = accumulate(map(len, pieces))
        hidden = ("\0" in unknown[end - len(piece) : end] for piece, end in zip(pieces, ends, strict=True))
        flags = [flag for flag, size in zip(hidden, sizes, strict=True) for _ in range(size)]
        for place in range(1, len(row)):  # a token that is only an accent goes with its letter
            flags[place] |= flags[place - 1] and not _piece(self.tokenizer, self.opening, row[place : place + 1])
        return flags

    def _pieces(self, row: tuple[int, ...]) -> Iterator[tuple[int, str]]:
        """Each token's text. Byte-level tokens that spell a character only together come as one, with their number."""
        start = 0
        for end in range(1, len(row) + 1):
            piece = _piece(self.tokenizer, self.opening, row[start:end])
            unfinished = piece.endswith(_PART_OF_A_CHARACTER) and end - start < _MOST_PARTS
            if not (unfinished and end < len(row) and row[end] >= 0):
                yield end - start, piece.replace(_PART_OF_A_CHARACTER, _UNSPELT)
                start = end


@lru_cache(maxsize=2**16)
def _piece(tokenizer: Any, opening: tuple[str, ...], ids: tuple[int, ...]) -> str:
    """The tokens' text, spelt after an opening, because at the very start a decoder would drop its space."""
    if ids[0] < 0:
        return " "
    if ids[0] == tokenizer.unk_token_id:
        return f" {_UNSPELT} "
    tokens = [token or "" for token in tokenizer.convert_ids_to_tokens(list(ids))]
    spell = tokenizer.convert_tokens_to_string
    return _folded(spell([*opening, *tokens])[len(spell(list(opening))) :])


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    plain = unicodedata.normalize("NFKD", text).casefold()
    return "".join(each for each in plain if not unicodedata.category(each).startswith("M"))
