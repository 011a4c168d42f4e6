"""An attacker who knows the defence, cheap enough to set on every candidate of a calibration."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from ...defences import Defence
from .. import metrics
from ..attacks import Recipe
from ..data import Data, Text
from ..data.held import OwnData
from ..data.training_texts import TrainingTexts
from ..experiments.queries import Attack, Replay
from ..metrics import Estimate
from ..runner.in_memory import InMemory
from ..variants import is_random
from ..victims import Victim

ERASER = Recipe("textfooler", "wordnet", erase=True)
WORDS, FIRST_TEXTS, ALL_TEXTS = 20, 20, 60
DRAWS = 4  # of a random defence: to confirm a success, and others to judge it
# `Attack` wants a victim with training texts. `InMemory` never reads them, and the words are given to it below.
_VICTIM = Victim("in memory", Data("sample"))


class Informed(InMemory):
    """Queries the defended model, and misspells the words that matter to it until they are not among `words`."""

    def __init__(self, model: Any, tokenizer: Any, data: OwnData, words: Iterable[str], seed: int) -> None:
        super().__init__(model, tokenizer, TrainingTexts(OwnData.of([Text(" ".join(words))], data.classes, "train")))
        rows, self._seed = data.shortened(WORDS).rows[:ALL_TEXTS], seed
        parts = rows[:FIRST_TEXTS], rows[FIRST_TEXTS:]
        self._parts = [OwnData.of(part, data.classes, data.split) for part in parts if part]

    def gain(self, defences: tuple[Defence, ...], over: tuple[Defence, ...] = (), quick: bool = False) -> Estimate:
        """In accuracy under this attack, by default over no defence. If `quick`, on the first few texts."""
        return self.accuracy(defences, quick) - self.accuracy(over, quick)

    def accuracy(self, defences: tuple[Defence, ...], quick: bool = False) -> Estimate:
        recipe, draws = (replace(ERASER, confirm=DRAWS), DRAWS) if is_random(defences) else (ERASER, 1)
        parts = self._parts[:1] if quick else self._parts
        attacks = [Attack(_VICTIM, part, recipe, defences, n=len(part.rows), seed=self._seed) for part in parts]
        records = self.run({place: Replay(each, defences, draws=draws) for place, each in enumerate(attacks)})
        return metrics.accuracy(pd.concat(records.values(), ignore_index=True))
