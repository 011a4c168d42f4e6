"""Experiments on a model that is already loaded. Nothing is written to disk."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import pandas as pd

from ..experiments.base import Case, Experiment, Record
from ..experiments.queries import word_list
from ..serving import serve
from ..support.keys import digest

_TEXTS_AT_ONCE = 32
_Key = TypeVar("_Key", bound=Hashable)


class InMemory:
    """Runs experiments as `Lab` does, on this model, whatever victim they name."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        # One text's few draws would leave a CPU half idle too.
        self._service = serve(model, tokenizer, fills_batches=True)
        self._records: dict[tuple[str, int], list[Record]] = {}

    def run(self, experiments: Mapping[_Key, Experiment]) -> dict[_Key, pd.DataFrame]:
        return {key: pd.DataFrame(self._measure(experiment)) for key, experiment in experiments.items()}

    def _measure(self, experiment: Experiment) -> list[Record]:
        key = digest(experiment), experiment.n
        if key in self._records:
            return self._records[key]
        texts = experiment.data.texts(experiment.n)
        if experiment.source:
            cases = list(map(Case, texts, self._measure(experiment.source)))
        else:
            cases = list(map(Case, texts))
        lexicon = word_list(experiment)
        # A CPU gains little from refilled batches, and they would round otherwise than the published ones.
        size = _TEXTS_AT_ONCE if self._service.model.device.type == "cpu" else len(cases)
        records = []
        for start in range(0, len(cases), size):
            batch = cases[start : start + size]
            results = experiment.measure(self._service, batch, lexicon)
            records += [case.record(result) for case, result in zip(batch, results, strict=True)]
        self._records[key] = records
        return records
