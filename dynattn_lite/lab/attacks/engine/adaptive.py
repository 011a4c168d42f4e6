"""The paper's adaptive attacks (section VI-C), as a TextAttack constraint on the local model's attention."""

from itertools import compress
from typing import Any

from textattack.constraints import Constraint

from ...serving import Client
from ...serving.attention import Attended, attend
from ...support.keys import seed_from
from ..recipe import Recipe


class AttentionRule(Constraint):
    """Keeps candidates whose attentive tokens overlap the original's, or whose attention is flat.

    The attacker owns the local model, so looking inside it is no query, and one pass gives both a candidate's
    attention and the answer to its query. The exception is overlap on a defended model. There all looks share
    one draw, because on two draws it often does not agree even with itself, and a query needs a fresh one.
    """

    def __init__(self, recipe: Recipe, client: Client) -> None:
        super().__init__(compare_against_original=True)
        assert recipe.threshold is not None
        self.rule, self.threshold = recipe.adaptive, recipe.threshold
        self.candidates = self.rejected = 0
        self._client, self._looks = client, Client(client.service, seed_from(client.seed, "attention"))
        self._original: Attended | None = None

    def _check_constraint(self, transformed_text: Any, reference_text: Any) -> bool:
        return bool(self._check_constraint_many([transformed_text], reference_text))

    def _check_constraint_many(self, transformed_texts: list[Any], reference_text: Any) -> list[Any]:
        if self.rule == "overlap":
            if self._original is None:
                (self._original,) = self._look([reference_text])
            allowed = [each.overlap(self._original) > self.threshold for each in self._look(transformed_texts)]
        else:
            allowed = [each.deviation() < self.threshold for each in self._look(transformed_texts)]
        self.candidates += len(allowed)
        self.rejected += allowed.count(False)
        return list(compress(transformed_texts, allowed))

    def _look(self, candidates: list[Any]) -> list[Attended]:
        if not candidates:
            return []
        service, texts = self._client.service, [each.text for each in candidates]
        one_draw = self.rule == "overlap" and bool(service.defence)
        seeds = [self._looks.seed] * len(texts) if one_draw else self._looks.next_seeds(len(texts))
        seen = service.exclusively(lambda: attend(service, service.encode(texts), seeds))
        if not one_draw:
            self._client.remember(texts, [each.logits for each in seen])
        return seen
