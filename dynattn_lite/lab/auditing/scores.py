"""What one model scored on each text, from which every figure follows: over all classes, by class, or paired."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from .. import metrics
from ..metrics import Estimate
from .sample import Sample


class Measure(NamedTuple):
    title: str
    meaning: str


# Each measure, under its key in summary.json.
MEASURES = {
    "accuracy": Measure("No attack", "The texts as they are."),
    "accuracy_after_1_word": Measure("Query attack, 1 word", "The attacker may change one word."),
    "accuracy_after_2_words": Measure("Query attack, 2 words", "The attacker may change two words."),
    "accuracy_after_3_words": Measure("Query attack, 3 words", "The attacker may change three words."),
    "accuracy_under_confirming": Measure("Query attack", "The attacker may change a fifth of the words."),
    "accuracy_under_resubmission": Measure(
        "Transfer attack", "Adversarial examples made against the original model, each sent up to ten times."
    ),
    "accuracy_under_preamble": Measure("Harmless sentence", "One fixed sentence is put before the text."),
    "accuracy_under_attack": Measure("Trusting query attack", "The attacker believes every answer."),
    "accuracy_under_averaging": Measure("Averaging query attack", "The attacker averages four answers."),
    "asr_q": Measure("ASR_Q", "Query attacks that succeed."),
    "asr_d": Measure("ASR_D", "Of those successes, the share that works when sent again."),
    "asr_s": Measure("ASR_S", "Transferred adversarial examples that work when sent once."),
    "asr_m": Measure("ASR_M", "Transferred adversarial examples that work within ten tries."),
    "queries": Measure("Queries", "For each attacked text."),
    "asr_q_averaging": Measure("ASR_Q, averaging", "Averaging query attacks that succeed."),
    "queries_averaging": Measure("Queries, averaging", "Every answer counts as one."),
}
AFTER_WORDS = {1: "accuracy_after_1_word", 2: "accuracy_after_2_words", 3: "accuracy_after_3_words"}
CLEAN, QUERY = "accuracy", "accuracy_under_confirming"
TRANSFER, PREAMBLE = "accuracy_under_resubmission", "accuracy_under_preamble"


class Scores:
    """A row for each of a sample's clean texts, and a column for each measure. NaN marks a text that does not count."""

    def __init__(self, sample: Sample) -> None:
        self.labels = np.array([row.label for row in sample.clean.rows])
        self.table = pd.DataFrame(index=range(len(self.labels)))
        self.classes = {int(label): sample.clean.classes[label] for label in np.unique(self.labels)}
        self._typical = sample.typical

    def __contains__(self, key: str) -> bool:
        return key in self.table

    def put(self, key: str, places: Sequence[int], estimate: Estimate) -> None:
        """Store the estimate's value for each text, in place of any earlier one."""
        self.table.loc[list(places), key] = estimate.per_text.to_numpy()

    def estimate(self, key: str, label: int | None = None) -> Estimate:
        """A measure over one class, or over all. It has no texts if the measure was not taken."""
        if key not in self:
            return metrics.share([])
        values = self.table[key]
        if label is not None:
            values = values[self.labels == label]
        elif key == CLEAN:  # the texts that top up a rare class would distort the model's accuracy
            values = values[: self._typical]
        if key.startswith("queries"):
            return metrics.mean(values, "queries")
        return metrics.share(values)

    def change(self, key: str, before: "Scores", label: int | None = None) -> Estimate:
        """This model's value less another's, paired text by text."""
        return self.estimate(key, label) - before.estimate(key, label)

    def gain(self, key: str, before: "Scores") -> np.ndarray:
        """The same for each attacked text alone."""
        return (self.table[key] - before.table[key])[self._attacked].to_numpy()

    @property
    def attacked_labels(self) -> np.ndarray:
        """The class of each text in a `gain`."""
        return self.labels[self._attacked]

    @property
    def _attacked(self) -> np.ndarray:
        return self.table[QUERY].notna().to_numpy()
