"""An estimate with its records, and the adversarial examples in them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import pandas as pd

from .. import metrics
from ..attacks import apply_edits, share_changed
from ..experiments import Experiment, Replay
from ..metrics import Estimate
from ..support.keys import digest


@dataclass(frozen=True)
class Measured(Estimate):
    """An estimate that knows where it came from. `attack_records` are those of the attack behind it, if any."""

    experiment: Experiment = field(kw_only=True, repr=False, compare=False)
    records: pd.DataFrame = field(kw_only=True, repr=False, compare=False)
    attack_records: pd.DataFrame | None = field(default=None, kw_only=True, repr=False, compare=False)

    def by_class(self) -> dict[str, Measured]:
        """The same measure for each class that has a text. A generator has no classes."""
        if self.experiment.victim.task is not None:
            return {}
        classes = self.experiment.data.classes
        parts = {}
        for name, estimate in metrics.by_class(lambda _: self, self.records, classes).items():
            records = self.records[self.records["label"] == classes.index(name)]
            parts[name] = replace(self, **vars(estimate), records=records)
        return parts


def examples(table: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """Each adversarial example behind the rows of a `Results`, once, under those of its `labels`."""
    rows = table.to_dict("records")
    undefended = {row["victim"]: row["defence"] for row in rows if not row["estimate"].experiment.defence}
    found: dict[tuple[str, int], dict[str, Any]] = {}
    for row in rows:
        measured, experiment = row["estimate"], row["estimate"].experiment
        if measured.attack_records is None:
            continue
        attack = experiment.source or experiment
        if attack.victim.task is not None:
            raise ValueError("examples are a classifier's: for a generator, use apply_edits on its attack_records")
        about = {name: row[name] for name in labels}
        if not attack.defence:  # a transfer attack's examples belong to the undefended model
            about["defence"] = undefended.get(row["victim"], "none")
        # Only a replay with all the edits, and no other punctuation, sent the example itself.
        was_sent = isinstance(experiment, Replay) and not experiment.vary and experiment.max_edits is None

        key, texts = digest(attack), attack.data.texts(attack.n)
        successes = measured.attack_records.loc[measured.records.index].query("outcome == 'success'")
        for place, record in successes.iterrows():
            example = found.setdefault((key, place), about | _example(texts[place], record, attack.data.classes))
            if was_sent:
                wrong = fmean(answer != record["label"] for answer in measured.records["predicted"][place])
                example.setdefault(f"fools {row['defence']}", wrong)
    if not found:
        return pd.DataFrame(columns=[*labels, "label", "original", "adversarial", "queries", "words_changed"])
    return pd.DataFrame(list(found.values()))


def _example(text: Any, record: pd.Series, classes: tuple[str, ...]) -> dict[str, Any]:
    example = {
        "label": classes[text.label],
        "original": text.text,
        "adversarial": apply_edits(text.text, record["edits"]),
        "queries": record["queries"],
        "words_changed": round(share_changed(record["edits"], record["words"]) * record["words"]),
    }
    if text.first is not None:
        example["first_text"] = text.first
    return example
