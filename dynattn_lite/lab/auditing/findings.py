"""What a comparison of two models found."""

from dataclasses import dataclass

import pandas as pd

from ...defences import Defence, DynamicAttention
from ..studies.calibration import Calibration
from .duel import Duel, Example, Outcome
from .inputs import Inputs
from .scores import MEASURES, QUERY, Scores
from .verdict import Verdict, exposure

_TITLES = {"none": "undefended", "calibrated": "defended", "paper": "β = 0"}


@dataclass(frozen=True)
class Findings:
    """Of an audit, or of hardening. `attack` is the name that the user chose the query attack by."""

    inputs: Inputs
    duel: Duel
    outcome: Outcome
    verdict: Verdict
    attack: str
    max_drop: float
    warnings: list[str]
    notes: list[str]
    calibration: Calibration | None = None

    @property
    def is_audit(self) -> bool:
        return bool(self.duel.after.defence)

    @property
    def n(self) -> int:
        """How many texts were attacked."""
        return self.outcome.n

    @property
    def before(self) -> Scores:
        return self.outcome.scores[self.duel.before.name]

    @property
    def after(self) -> Scores:
        return self.outcome.scores[self.duel.after.name]

    @property
    def precision(self) -> str:
        return str(self._clean_records.attrs["made_by"]["precision"])

    @property
    def devices(self) -> list[str]:
        return list(self._clean_records.attrs["devices"])

    @property
    def _clean_records(self) -> pd.DataFrame:
        return self.outcome.records[self.duel.clean(self.duel.before)]

    @property
    def exposed(self) -> dict[str, Scores]:
        """The models that the report opens with. An audit's is the model as it was given, with any saved defence."""
        if not self.is_audit:
            return {"the original model": self.before, "the hardened model": self.after}
        if self.inputs.stored and not self.calibration:
            return {"the model, with its saved defence,": self.after}
        return {"the model": self.before}

    @property
    def exposure(self) -> str:
        """How often the model is wrong under attack, class by class, in plain words."""
        return " ".join(exposure(name, scores) for name, scores in self.exposed.items())

    @property
    def attacker(self) -> str:
        """What the attacker could do, and on how many texts."""
        asks = f"up to {self.outcome.budget} times" if self.outcome.budget else "without limit"
        sentences = (
            f"The attacker may change a fifth of a text's words and query the model {asks} for each text, "
            f"or put a harmless sentence first. {self.n} texts were attacked."
        )
        if self.duel.takes_worst_case:
            sentences += " Words are changed by four attacks, each with that budget, and a text counts by the worst."
        return sentences

    @property
    def setting(self) -> str:
        """The defence that was tested."""
        return " and ".join(map(self.in_words, self.duel.after.defence))

    @staticmethod
    def in_words(defence: Defence) -> str:
        if not isinstance(defence, DynamicAttention):
            return type(defence).__name__
        low, high = defence.m
        return f"dynamic attention with β = {defence.beta:g} and m from {low:.0%} to {high:.0%}"

    def table(self, label: str | None = None) -> pd.DataFrame:
        """Estimates for one class or for all: a row for each measure, and a column for each model and the change."""
        index = None if label is None else self.inputs.classes.index(label)
        keys = [key for key in MEASURES if self.before.estimate(key, index).n]
        if not self.calibration and QUERY in keys:  # only a full audit has a separate attacker under this key
            keys.remove("accuracy_under_attack")
        columns = {}
        for name, scores in self.outcome.scores.items():
            columns[_TITLES.get(name, name)] = [scores.estimate(key, index) for key in keys]
            if scores is self.after:
                columns["change"] = [scores.change(key, self.before, index) for key in keys]
        return pd.DataFrame(columns, index=[MEASURES[key].title for key in keys])

    def frame(self) -> pd.DataFrame:
        """Every class's `table` as numbers, one estimate a row, for a plot."""
        rows = []
        for label in [None, *self.before.classes.values()]:
            for measure, row in self.table(label).iterrows():
                for model, each in row.items():
                    rows.append((label or "all", measure, model, each.value, each.low, each.high, each.n))
        return pd.DataFrame(rows, columns=["label", "measure", "model", "value", "low", "high", "n"]).query("n > 0")

    def examples(self) -> pd.DataFrame:
        """Every adversarial example, with the columns of adversarial.csv."""
        table = pd.DataFrame(self.outcome.examples, columns=Example._fields)
        if not self.inputs.file.first_texts:
            table = table.drop(columns="first_text")
        return table.rename(columns={"fools_calibrated": f"fools_{self.duel.after.name}"})
