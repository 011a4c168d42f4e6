"""Random draws that give each text only one answer."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...engine.draws import row_seeds
from ..serving import Service
from ..serving.lab_defence import LabDefence
from ..serving.service import Classify
from ..support.keys import seed_from
from .randomness import Chance, what_draws


@dataclass(frozen=True)
class Keyed(LabDefence):
    """Take the other defences' draws from a hash of a secret and the text's tokens, so a text has one answer."""

    secret: int = 0
    fixes_the_draws = True

    def around(self, service: Service) -> Any:
        if not (draws := what_draws([each for each in service.defence if each != self], service)):
            raise ValueError("Keyed needs a random defence beside it")
        if Chance.ELSEWHERE in draws:
            raise ValueError("Keyed can fix only the draws that a ranker makes from its `keys`")
        return service.classifying(self._keyed)

    def _keyed(self, classify: Classify, rows: list[list[int]]) -> Tensor:
        with row_seeds([seed_from(self.secret, str(row)) for row in rows]):
            return classify(rows)
