"""Random draws that give each text only one answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from ...engine.draws import row_seeds
from ..serving import LabDefence, Service
from ..serving.service import Classify
from ..support.keys import seed_from
from .randomness import is_random, may_draw_elsewhere


@dataclass(frozen=True)
class Keyed(LabDefence):
    """Take the other defences' draws from a hash of a secret and the text's tokens, so a text has one answer."""

    secret: int = 0
    fixes_the_draws = True

    @contextmanager
    def around(self, service: Service) -> Iterator[None]:
        others = [each for each in service.defence if each != self]
        if not is_random(others):
            raise ValueError("Keyed needs a random defence beside it")
        unchecked = any(map(may_draw_elsewhere, others))

        def keyed(classify: Classify, rows: list[list[int]]) -> Tensor:
            nonlocal unchecked
            logits = self._classify(classify, rows)
            if unchecked:  # a user's defence must answer its first batch the same way twice
                if not torch.allclose(logits, self._classify(classify, rows), equal_nan=True):
                    raise ValueError("Keyed can fix only the draws that come from `layer.uniform()` or from `keys`")
                unchecked = False
            return logits

        with service.classifying(keyed):
            yield

    def _classify(self, classify: Classify, rows: list[list[int]]) -> Tensor:
        with row_seeds([seed_from(self.secret, str(row)) for row in rows]):
            return classify(rows)
