"""The paper's adaptive attacks (section VI-C), as a TextAttack constraint on the local model's attention."""

from __future__ import annotations

from typing import Any

from textattack.constraints import Constraint

from ...attention import Attended, attend
from ...keys import seed_from
from ...victims.service import Client
from ..recipe import Recipe


class AttentionRule(Constraint):
    """Keeps candidates whose attentive tokens overlap the original's, or whose attention is flat.

    The attacker owns the local model, so looking inside it is no query. All looks share one draw,
    because on two draws a defended model often does not agree even with itself.
    """

    def __init__(self, recipe: Recipe, client: Client) -> None:
        super().__init__(compare_against_original=True)
        assert recipe.threshold is not None
        self.rule, self.threshold = recipe.adaptive, recipe.threshold
        self.candidates = self.rejected = 0
        self._service, self._seed = client.service, seed_from(client.seed, "attention")
        self._original: Attended | None = None

    def _check_constraint(self, transformed_text: Any, reference_text: Any) -> bool:
        return bool(self._check_constraint_many([transformed_text], reference_text))

    def _check_constraint_many(self, transformed_texts: list[Any], reference_text: Any) -> list[Any]:
        if self.rule == "overlap":
            original = self._original = self._original or self._look([reference_text])[0]
            allowed = [each.overlap(original) > self.threshold for each in self._look(transformed_texts)]
        else:
            allowed = [each.deviation() < self.threshold for each in self._look(transformed_texts)]
        self.candidates += len(allowed)
        self.rejected += allowed.count(False)
        return [text for text, keep in zip(transformed_texts, allowed, strict=True) if keep]

    def _look(self, texts: list[Any]) -> list[Attended]:
        if not texts:
            return []
        service, seeds = self._service, [self._seed] * len(texts)
        return service.exclusively(lambda: attend(service, service.encode([text.text for text in texts]), seeds))
