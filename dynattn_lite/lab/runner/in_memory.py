"""Experiments on a model that is already loaded. Nothing is written to disk."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import pandas as pd

from ..data.training_texts import TrainingTexts
from ..experiments.base import Case, Experiment, Record
from ..experiments.queries import word_list
from ..serving import serve
from ..support.keys import digest

_TEXTS_AT_ONCE = 32
_Key = TypeVar("_Key", bound=Hashable)


class InMemory:
    """Runs experiments as `Lab` does, on this model, whatever victim they name."""

    def __init__(self, model: Any, tokenizer: Any, training: TrainingTexts | None = None) -> None:
        # One text's few draws would leave a CPU half idle too.
        self._service = serve(model, tokenizer, training=training, fills_batches=True)
        self._records: dict[tuple[str, int], list[Record]] = {}

    def run(self, experiments: Mapping[_Key, Experiment]) -> dict[_Key, pd.DataFrame]:
        return {key: pd.DataFrame(self._measure(experiment)) for key, experiment in experiments.items()}

    def _measure(self, experiment: Experiment) -> list[Record]:
        key = digest(experiment), experiment.n
        if key not in self._records:
            attacks = self._measure(experiment.source) if experiment.source else [None] * experiment.n
            cases = [Case(*pair) for pair in zip(experiment.data.texts(experiment.n), attacks, strict=True)]
            lexicon = word_list(experiment)
            # A CPU gains little from refilled batches, and they would round otherwise than the published ones.
            size = _TEXTS_AT_ONCE if self._service.model.device.type == "cpu" else len(cases)
            results = [
                result
                for start in range(0, len(cases), size)
                for result in experiment.measure(self._service, cases[start : start + size], lexicon)
            ]
            self._records[key] = [case.record(result) for case, result in zip(cases, results, strict=True)]
        return self._records[key]
