"""Which tokens belong to words that are not on a list.

Tokens are turned back into text, so a word is the same word however a tokenizer cuts it.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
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
    """Known words, and the tokenizer that spells them."""

    def __init__(self, tokenizer: Any, words: Iterable[str]) -> None:
        self.tokenizer = tokenizer
        self.words = frozenset(words)
        self.opening = tuple(tokenizer.convert_ids_to_tokens(probe(tokenizer, framed=False)))
        self.blank = tokenizer.unk_token_id  # the id that stands in for a hidden token
        if self.blank is None:
            self.blank = tokenizer.eos_token_id or 0

    def missing(self, ids: Tensor, text: Tensor) -> Tensor:
        """True for each token, of those that `text` marks, that holds part of a word not on the list."""
        rows = [tuple(row) for row in ids.masked_fill(~text, -1).tolist()]
        flags_by_row = {row: self._missing(row) for row in set(rows)}
        return torch.tensor([flags_by_row[row] for row in rows], device=ids.device)

    def _missing(self, row: tuple[int, ...]) -> list[bool]:
        sizes, pieces = zip(*self._pieces(row), strict=True)
        blanked = _WORD.sub(self._blank_if_unknown, "".join(pieces))
        flags: list[bool] = []
        start = 0
        for n_tokens, piece in zip(sizes, pieces, strict=True):
            end = start + len(piece)
            flags.extend(["\0" in blanked[start:end]] * n_tokens)
            start = end
        for place in range(1, len(row)):  # a token that is only an accent goes with its letter
            if flags[place - 1] and not _piece(self.tokenizer, self.opening, row[place : place + 1]):
                flags[place] = True
        return flags

    def _blank_if_unknown(self, match: re.Match[str]) -> str:
        word = match[0]
        if word in self.words:
            return word
        return "\0" * len(word)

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
