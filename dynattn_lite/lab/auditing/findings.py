"""What an audit found, and its forms as JSON and as a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...defences import Defence
from ..analysis.results import Results
from ..attacks import apply_edits
from ..metrics import Estimate
from ..studies.calibration import Calibration
from ..support import hardware
from .evaluation import ATTACKERS, Evaluation, Measures
from .folder import FORMAT
from .inputs import Inputs
from .verdict import Verdict

# A spreadsheet that expects semicolons ignores our quotes, so a cell can also start after one, or on a new line.
_FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])')


class Adversarial(NamedTuple):
    """A text that met the attacker's goal. Both shares are of fresh draws that it fooled."""

    defence: str
    attacker: str
    label: str
    original: str
    adversarial: str
    queries: int
    fools_that_defence: float
    fools_calibrated: float | None


@dataclass(frozen=True)
class Findings:
    inputs: Inputs
    evaluation: Evaluation
    calibration: Calibration
    max_drop: float
    defences: dict[str, tuple[Defence, ...]]
    results: Results
    measures: dict[str, Measures]
    verdict: Verdict
    warnings: list[str]
    notes: list[str]

    @property
    def model_name(self) -> str:
        return Path(self.inputs.model).name if self.evaluation.victim.is_folder else self.inputs.model

    def adversarial(self) -> list[Adversarial]:
        found = []
        for name in self.defences:
            for attacker in ATTACKERS if self.defences[name] else ["query"]:  # undefended, the two are one
                its = self.results.only(defence=name, attacker=attacker)
                attacks, replays = its.one("ASR_Q").records, its.one("ASR_D").records
                for index in attacks.index[attacks["outcome"] == "success"]:
                    text, label = self.evaluation.data.rows[index]
                    assert label is not None
                    transferred = self.measures["calibrated"]["asr_s"].per_text.iloc[index] if name == "none" else None
                    answers = replays["predicted"][index]
                    changed, queries = apply_edits(text, attacks["edits"][index]), int(attacks["queries"][index])
                    fooled = sum(answer != label for answer in answers) / len(answers)
                    row = (name, attacker, self.inputs.classes[label], text, changed, queries, fooled, transferred)
                    found.append(Adversarial(*row))
        return found

    def examples(self, count: int) -> list[Adversarial]:
        """The shortest texts that fooled the undefended model, whether or not a defence stops them."""
        static = (row for row in self.adversarial() if row.defence == "none")
        return sorted(static, key=lambda row: len(row.original))[:count]

    def summary(self) -> dict[str, Any]:
        data = {
            key: value
            for key, value in self.inputs.describe().items()
            if not key.startswith(("first", "notes", "warn"))
        }
        made = self.measures["none"]["accuracy"].records.attrs
        trials = [
            {"setting": asdict(trial.setting), "affordable": trial.affordable}
            | _as_json({"accuracy_change": trial.change, "asr_s": trial.fooled})
            for trial in self.calibration.trials
        ]
        return {
            "format": FORMAT,
            "n": self.evaluation.n,
            "model": self.model_name,
            "data": {"source": self.inputs.source, **data},
            "attack": asdict(self.evaluation.recipe),
            "seed": self.evaluation.seed,
            "max_drop": self.max_drop,
            "recommendation": {"verdict": self.verdict.name, "text": self.verdict.headline}
            | {"reasons": self.verdict.reasons},
            "warnings": self.warnings,
            "notes": self.notes,
            "setting": asdict(self.calibration.best.setting),
            "defences": {name: _as_json(measures) for name, measures in self.measures.items()},
            "calibration": trials,
            "precision": made["made_by"]["precision"],
            "devices": made["devices"],
            "versions": hardware.versions(),
        }

    def spreadsheet(self) -> bytes:
        stream = io.StringIO()
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(Adversarial._fields)
        for row in self.adversarial():
            writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row])
        return stream.getvalue().encode("utf-8-sig", errors="replace")  # Excel needs the mark to read UTF-8


def as_text(cell: str) -> str:
    """An apostrophe goes wherever a spreadsheet could see the start of a formula."""
    return _FORMULA.sub("'", cell)


def _as_json(measures: Mapping[str, Estimate]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, each in measures.items():
        values[name] = each.value if each.n else None
        values[f"{name}_interval"] = None if math.isnan(each.low) else [each.low, each.high]
    return values | {"texts": {name: each.n for name, each in measures.items()}}
