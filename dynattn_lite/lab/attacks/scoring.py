"""What our own attacks learn from a classifier's answers, and what they pay for them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..serving import Client
from .recipe import Recipe


class Score(NamedTuple):
    margin: float  # the true label's lead over the best wrong one
    confidence: float  # the probability of the label that comes first
    fooled: bool


class Scorer:
    """Scores texts whose true label is `label`, with the recipe's goal, draws and budget."""

    def __init__(self, recipe: Recipe, client: Client, label: int) -> None:
        self.recipe, self.client, self.label = recipe, client, label

    def __call__(self, texts: Sequence[str]) -> list[Score]:
        return self._score(texts, self.recipe.draws)

    @property
    def texts_left(self) -> float:
        """How many more texts the budget pays for. Enough is kept back to confirm one success."""
        if self.recipe.max_queries is None:
            return math.inf
        queries_left = self.recipe.max_queries - self.client.queries - self.recipe.confirm
        return max(0, queries_left // self.recipe.draws)

    @property
    def may_be_random(self) -> bool:
        return bool(self.client.service.defence)

    def confirmed(self, text: str, score: Score) -> Score:
        """The score, unless it is a success that the recipe checks. Fresh draws then decide, without the lucky one."""
        if score.fooled and self.recipe.confirm:
            return self._score([text], self.recipe.confirm)[0]
        return score

    def _score(self, texts: Sequence[str], draws: int) -> list[Score]:
        queries = [text for text in texts for _ in range(draws)]
        logits = torch.stack(self.client(queries)).unflatten(0, (len(texts), draws))
        if self.recipe.margin:
            outputs = logits.mean(1)
            probabilities = outputs.softmax(-1)
        else:
            outputs = probabilities = logits.softmax(-1).mean(1)

        table, confidences = outputs.numpy(), probabilities.numpy().max(1)
        margins = table[:, self.label] - np.delete(table, self.label, axis=1).max(1)
        fooled = (table.argmax(1) != self.label) & (confidences > self.recipe.confidence)
        return list(map(Score, margins.tolist(), confidences.tolist(), fooled.tolist()))
