"""Whole words, as a model's own table of embeddings sees them."""

from typing import Any

import torch
from torch import Tensor

from .rewording import can_change

_NEIGHBOURS = 16


class WordTable:
    """Neighbours are sought among the words of one token, where they lay before training."""

    def __init__(self, table: Any, tokenizer: Any) -> None:
        self._table, self._tokenizer = table, tokenizer
        tokens = tokenizer.batch_decode([[each] for each in range(min(len(tokenizer), len(table.weight)))])
        words = list(dict.fromkeys(filter(can_change, map(str.strip, tokens))))
        self._words = [word for word, ids in zip(words, self._tokens(words), strict=True) if len(ids) == 1]
        embedded = self.embedded(self._words)
        self._centre = embedded.mean(0)
        self._directions = torch.nn.functional.normalize(embedded - self._centre)

    def embedded(self, words: list[str]) -> Tensor:
        """Each word's tokens, summed and scaled so that a word of many is no likelier to score highest."""
        tokens, weight = self._tokens(words), self._table.weight.detach()
        ids = torch.tensor([each for word in tokens for each in word], dtype=torch.long, device=weight.device)
        counts = torch.tensor(list(map(len, tokens)), device=weight.device)
        sums = torch.nn.functional.embedding_bag(ids, weight, counts.cumsum(0) - counts, mode="sum")
        return (sums / counts.clamp(min=1).sqrt()[:, None]).float().cpu()

    def nearest(self, words: list[str]) -> list[list[str]]:
        """For each word, the others that lie nearest to it."""
        if not words:
            return []
        cosines = (self.embedded(words) - self._centre) @ self._directions.T
        nearest = cosines.topk(min(1 + _NEIGHBOURS, len(self._words))).indices.tolist()
        return [
            [self._words[each] for each in row if self._words[each] != word] or [word]
            for word, row in zip(words, nearest, strict=True)
        ]

    def _tokens(self, words: list[str]) -> Any:
        return self._tokenizer([f" {word}" for word in words], add_special_tokens=False)["input_ids"]
