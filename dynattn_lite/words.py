"""Which tokens belong to words that are not on a list, found from token ids alone.

A word is a run of letters and digits, which a tokenizer may cut into several tokens. Each word gets
a hash of its tokens, so a batch is checked with a few tensor operations and no decoding.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from .draws import mix

_WORD = re.compile(r"[^\W_]+")
_PART_OF_A_LETTER = "\ufffd"  # what a byte-level tokenizer shows for a piece of a character


def words_in(text: str) -> Iterator[str]:
    return (word.lower() for word in _WORD.findall(text))


class WordList:
    """A list of words, as one tokenizer spells them: in small letters, capitalised, and in capitals."""

    def __init__(self, tokenizer: Any, words: Sequence[str]) -> None:
        self._tables = {torch.device("cpu"): _token_kinds(tokenizer)}
        cased = {spelling for word in words for spelling in (word, word.capitalize(), word.upper())}
        spelt = tokenizer([space + word for word in cased for space in ("", " ")], add_special_tokens=False)
        readable = [torch.tensor(row) for row in spelt["input_ids"] if row and tokenizer.unk_token_id not in row]
        if not readable:
            raise ValueError("the tokenizer can spell none of the known words, so every word would be hidden")
        ids = pad_sequence(readable, batch_first=True, padding_value=-1)
        hashes, in_word = self._hashes(ids.clamp(min=0), ids >= 0)
        self._known = {ids.device: hashes[in_word].unique()}

    def missing(self, ids: Tensor, text: Tensor) -> Tensor:
        """True for each token, of those that `text` marks, whose word is not on the list."""
        hashes, in_word = self._hashes(ids, text)
        known = _on(ids.device, self._known)
        return in_word & (known[torch.searchsorted(known, hashes).clamp(max=len(known) - 1)] != hashes)

    def _hashes(self, ids: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's word's hash, and whether the token is in a word at all."""
        kinds = _on(ids.device, self._tables)
        lettered, attached = kinds[ids.clamp(max=len(kinds) - 1)].unbind(-1)
        in_word = lettered & text
        starts = ~(in_word & attached & pad(in_word, (1, -1)))
        places = torch.arange(ids.shape[1], device=ids.device)
        parts = mix(mix(ids.long(), 0), places - (places * starts).cummax(1).values)
        word = starts.cumsum(1) - 1
        return torch.zeros_like(parts).scatter_add_(1, word, parts).gather(1, word), in_word


word_list = lru_cache(maxsize=16)(WordList)


@lru_cache(maxsize=4)
def _token_kinds(tokenizer: Any) -> Tensor:
    """For each token: does it start with a letter or a digit, and does it follow another without a space?"""
    before = tokenizer.tokenize("a")
    start = len(tokenizer.convert_tokens_to_string(before))
    kinds = []
    for index, token in enumerate(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))):
        piece = tokenizer.convert_tokens_to_string([*before, token or ""])[start:]
        first = piece.lstrip()[:1]
        lettered = first.isalnum() or first == _PART_OF_A_LETTER or index == tokenizer.unk_token_id
        kinds.append((lettered, piece == piece.lstrip()))
    return torch.tensor(kinds)


def _on(device: torch.device, copies: dict[torch.device, Tensor]) -> Tensor:
    if device not in copies:
        copies[device] = next(iter(copies.values())).to(device)
    return copies[device]
