"""Whole words, as a model's own table of embeddings sees them."""

import copy
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from .rewording import can_change

_NEIGHBOURS = 16


class WordTable:
    """Neighbours are sought among the words of one token, where those lay before training."""

    def __init__(self, embeddings: Any, tokenizer: Any) -> None:
        self._embeddings = embeddings
        self._tokenizer = tokenizer
        # The backend alone is several times as fast. It is copied, because it keeps the settings of each call.
        self._backend = copy.deepcopy(tokenizer.backend_tokenizer)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._words = self._one_token_words()
        embedded = self.embed(self._words)
        self._centre = embedded.mean(0)
        self._directions = torch.nn.functional.normalize(embedded - self._centre).to(embeddings.weight.device)

    def embed(self, words: list[str]) -> Tensor:
        """The sum of each word's token embeddings, scaled so that a word of many tokens is no longer than others."""
        weight = self._embeddings.weight.detach()
        tokens = self._tokenize(words)
        ids = torch.tensor(list(chain.from_iterable(tokens)), dtype=torch.long, device=weight.device)
        counts = torch.tensor(list(map(len, tokens)), device=weight.device)
        sums = torch.nn.functional.embedding_bag(ids, weight, offsets=counts.cumsum(0) - counts, mode="sum")
        return (sums / counts.clamp(min=1).sqrt()[:, None]).float().cpu()

    def nearest(self, words: list[str]) -> list[list[str]]:
        """For each word, the other words that lie nearest to it by cosine."""
        if not words:
            return []
        similarities = (self.embed(words) - self._centre).to(self._directions.device) @ self._directions.T
        top = similarities.topk(min(1 + _NEIGHBOURS, len(self._words))).indices.tolist()
        neighbours = []
        for word, indices in zip(words, top, strict=True):
            others = [self._words[index] for index in indices if self._words[index] != word]
            neighbours.append(others or [word])
        return neighbours

    def _one_token_words(self) -> list[str]:
        size = min(len(self._tokenizer), len(self._embeddings.weight))
        tokens = self._tokenizer.batch_decode([[token_id] for token_id in range(size)])
        distinct = dict.fromkeys(map(str.strip, tokens))
        words = list(filter(can_change, distinct))
        return [word for word, ids in zip(words, self._tokenize(words), strict=True) if len(ids) == 1]

    def _tokenize(self, words: list[str]) -> Any:
        """Each word's ids as they are inside a text, after a space."""
        spaced = [f" {word}" for word in words]
        return [each.ids for each in self._backend.encode_batch_fast(spaced, add_special_tokens=False)]
