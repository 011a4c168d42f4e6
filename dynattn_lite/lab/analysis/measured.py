"""An estimate with its records, and the adversarial examples in them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from .. import metrics
from ..attacks import apply_edits, share_changed
from ..experiments import Attack, Experiment, Replay
from ..metrics import Estimate
from ..support.keys import digest

_EXAMPLE_COLUMNS = ["label", "original", "adversarial", "queries", "words_changed"]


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
    undefended_names = {}
    for row in table.to_dict("records"):
        if not row["estimate"].experiment.defence:
            undefended_names[row["victim"]] = row["defence"]

    found: dict[tuple[str, int], dict[str, Any]] = {}
    for row in table.to_dict("records"):
        measured = row["estimate"]
        if measured.attack_records is None:
            continue
        attack = measured.experiment.source or measured.experiment
        about = {name: row[name] for name in labels}
        if not attack.defence:  # a transfer attack's examples belong to the undefended model
            about["defence"] = undefended_names.get(row["victim"], "none")

        successes = measured.attack_records.loc[measured.records.index].query("outcome != 'skipped'")
        if attack.victim.task is None:  # an attack on a generator has no goal to meet, so all its texts count
            successes = successes.query("outcome == 'success'")
        key, texts = digest(attack), attack.data.texts(attack.n)
        for place, record in successes.iterrows():
            if (key, place) not in found:
                found[key, place] = about | _example(attack, texts[place], record)
            if _is_plain_replay(measured.experiment) and attack.victim.task is None:
                answers = measured.records["predicted"][place]
                wrong = sum(answer != record["label"] for answer in answers)
                found[key, place].setdefault(f"fools {row['defence']}", wrong / len(answers))
    if not found:
        return pd.DataFrame(columns=[*labels, *_EXAMPLE_COLUMNS])
    return pd.DataFrame(list(found.values()))


def _is_plain_replay(experiment: Experiment) -> bool:
    """Whether the adversarial example itself was sent each time: with all its edits, and no other punctuation."""
    return isinstance(experiment, Replay) and not experiment.vary and experiment.max_edits is None


def _example(attack: Attack, text: Any, record: pd.Series) -> dict[str, Any]:
    example = {
        "label": None,
        "original": text.text,
        "adversarial": apply_edits(text.text, record["edits"]),
        "queries": record["queries"],
        "words_changed": round(share_changed(record["edits"], record["words"]) * record["words"]),
    }
    if attack.victim.task is None:
        example["label"] = attack.data.classes[text.label]
    if text.first is not None:
        example["first_text"] = text.first
    return example
