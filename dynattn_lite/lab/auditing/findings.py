"""What an audit found, and its forms as JSON and as a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...defences import DynamicAttention
from ..analysis.results import Results
from ..attacks import apply_edits
from ..contest import Setting
from ..metrics import Estimate, share
from ..studies.calibration import Calibration
from ..support import hardware
from .evaluation import DECISIVE, DEFENCES, KEYS, Evaluation, Measures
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
    first_text: str | None


@dataclass(frozen=True)
class Findings:
    """`evaluation` holds the texts that were attacked, of the `most` that might have been."""

    inputs: Inputs
    evaluation: Evaluation
    most: int
    calibration: Calibration | None
    max_drop: float
    defences: dict[str, Setting]
    results: Results
    measures: dict[str, Measures]
    verdict: Verdict
    warnings: list[str]
    notes: list[str]

    @property
    def model_name(self) -> str:
        return Path(self.inputs.model).name if Path(self.inputs.model).is_dir() else self.inputs.model

    def adversarial(self) -> list[Adversarial]:
        found = []
        for name in self.defences:
            attackers = self.results.only(defence=name, measure="ASR_Q")["attacker"].tolist()
            for attacker in attackers if self.defences[name] else attackers[:1]:  # undefended, they are one
                its = self.results.only(defence=name, attacker=attacker)
                attacks, replays = its.one("ASR_Q").records, its.one("ASR_D").records
                for index in attacks.index[attacks["outcome"] == "success"]:
                    text, label, *first = self.evaluation.data.rows[index]
                    assert label is not None
                    transferred = self.measures["calibrated"]["asr_s"].per_text.iloc[index] if name == "none" else None
                    answers = replays["predicted"][index]
                    changed, queries = apply_edits(text, attacks["edits"][index]), int(attacks["queries"][index])
                    fooled = sum(answer != label for answer in answers) / len(answers)
                    row = (name, attacker, self.inputs.classes[label], text, changed, queries, fooled, transferred)
                    found.append(Adversarial(*row, first_text=next(iter(first), None)))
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
            for trial in (self.calibration.trials if self.calibration else ())
        ]
        setting = (asdict(each) for each in self.defences["calibrated"] if isinstance(each, DynamicAttention))
        unmeasured = dict.fromkeys([*KEYS, *DECISIVE], share([]))
        return {
            "format": FORMAT,
            "n": self.evaluation.n,
            "n_at_most": self.most,
            "full": bool(self.calibration),
            "model": self.model_name,
            "data": {"source": self.inputs.source, **data},
            "attack": asdict(self.evaluation.recipe),
            "seed": self.evaluation.seed,
            "max_drop": self.max_drop,
            "recommendation": {"verdict": self.verdict.name, "text": self.verdict.headline}
            | {"reasons": self.verdict.reasons, "next_step": self.verdict.next_step},
            "warnings": self.warnings,
            "notes": self.notes,
            "setting": next(setting, None),
            "defences": {name: _as_json(unmeasured | self.measures.get(name, {})) for name in DEFENCES},
            "calibration": trials,
            "precision": made["made_by"]["precision"],
            "devices": made["devices"],
            "versions": hardware.versions(),
        }

    def spreadsheet(self) -> bytes:
        stream = io.StringIO()
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        end = None if self.inputs.file.first_texts else -1
        writer.writerow(Adversarial._fields[:end])
        for row in self.adversarial():
            writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in [*row][:end]])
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
