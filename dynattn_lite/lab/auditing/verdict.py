"""The recommendation, by one rule. It is about one setting, which the test texts did not choose."""

from typing import NamedTuple

import numpy as np

from ..analysis.choice import is_affordable
from ..studies.calibration import Calibration, in_points
from . import stopping
from .evaluation import AVERAGED_DRAWS, TRIES, Measures

HEADLINES = {
    "use": "Use it, with this setting",
    "transfer_only": "It helps only against ready-made texts",
    "do_not_use": "It is not worth it here",
    "too_few": "Too few texts to tell",
    "check_labels": "Check the labels first",
}
_ATTACKERS = {
    "accuracy_under_resubmission": f"sends each ready-made text up to {TRIES} times",
    "accuracy_under_confirming": "queries the defended model and confirms each success",
    "accuracy_under_attack": "queries it and believes every answer",
    "accuracy_under_averaging": f"queries it and averages {AVERAGED_DRAWS} answers",
}
_HARDEN = " If you can train the model, see whether dynattn_lite.lab.harden suits it."


class Verdict(NamedTuple):
    name: str
    reasons: list[str]
    next_step: str

    @property
    def headline(self) -> str:
        return HEADLINES[self.name]


def judge(
    none: Measures,
    defended: Measures,
    max_drop: float,
    shortage: str | None = None,
    calibration: Calibration | None = None,
    last: bool = True,
) -> Verdict | None:
    """None if more texts are needed, which never happens at the `last` look. Only a full audit has a `calibration`."""
    cost, budget = defended["accuracy"] - none["accuracy"], in_points(max_drop)
    keys = list(_ATTACKERS)[: 4 if calibration else 2]
    resubmitted, *queried = (np.subtract(*(each[key].per_text.to_numpy() for each in (defended, none))) for key in keys)
    facts = [f"The setting changes clean accuracy by {cost}."]
    facts += [f"If an attacker {_ATTACKERS[key]}, it changes accuracy by {defended[key] - none[key]}." for key in keys]
    wider = "" if calibration else " A full audit (--full, with a new --out) tries other settings and attackers."

    def verdict(name: str, reason: str, next_step: str) -> Verdict:
        instead = _HARDEN if name in ("do_not_use", "transfer_only") else ""
        return Verdict(name, [reason, *facts], next_step + instead)

    ruled_out = cost.high < -max_drop or stopping.decide(resubmitted, queried, last=False) == "do_not_use"
    if shortage and (calibration or not ruled_out or len(resubmitted) < stopping.LEAST_TEXTS):
        return verdict("too_few", shortage, "Run the audit again with as many texts as it needs.") if last else None
    spare = f"Leave the defence off, or raise --max-drop if you can spare more accuracy.{wider}"
    if calibration and not calibration.best.affordable:
        return verdict("do_not_use", f"In calibration, even the gentlest setting cost more than {budget}.", spare)
    if not is_affordable(cost, max_drop) and (not shortage or cost.high < -max_drop):
        how = "It clearly costs" if cost.high < -max_drop else "On these texts, it costs"
        return verdict("do_not_use", f"{how} more than the {budget} of accuracy that you allow.", spare)
    match stopping.decide(resubmitted, queried, last):
        case "use":
            reason = "Its measured cost is within your limit, and it brings a worthwhile gain against every attacker."
            return verdict("use", reason, f"Switch it on, and watch its accuracy on your live texts.{wider}")
        case "transfer_only":
            return verdict(
                "transfer_only",
                "Its measured cost is within your limit, and it stops some texts that were made against an undefended "
                "copy. It showed no clear gain against an attacker who can query your model.",
                f"Switch it on if attackers cannot query your model freely, and otherwise limit their queries.{wider}",
            )
        case "do_not_use" if any(map(stopping.does_harm, queried)):
            reason = "An attacker who can query the model does better with the defence on."
            return verdict("do_not_use", reason, f"Leave the defence off.{wider}")
        case "do_not_use" if resubmitted.mean() >= stopping.WORTHWHILE:
            reason = "It may gain against an attacker who tries again, but that gain is not clearly above zero."
            return verdict("do_not_use", reason, f"Leave the defence off, or attack more texts with --n.{wider}")
        case "do_not_use":
            least = in_points(stopping.WORTHWHILE)
            reason = f"It showed no worthwhile gain, of {least} or more, against an attacker who tries again."
            return verdict("do_not_use", reason, f"Leave the defence off.{wider}")
    return None
