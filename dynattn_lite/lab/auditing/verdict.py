"""The recommendation, by one rule. It is about the calibrated setting, which the test texts did not choose."""

from typing import NamedTuple

from ..analysis.checks import LEAST_SUCCESSES
from ..studies.calibration import Calibration, in_points
from .evaluation import AVERAGED_DRAWS, TRIES, Measures

HEADLINES = {
    "use": "Use the calibrated setting",
    "transfer_only": "Use it only against texts made in advance",
    "do_not_use": "Do not use it",
    "too_few": "Too few texts to tell",
    "check_labels": "Check the labels first",
}
_LEAST_STOPPED = 0.1  # of the transferred texts, over all tries
_UNSEEN_LOSS = 0.03  # how far past max_drop the interval of the loss may reach


class Verdict(NamedTuple):
    name: str
    reasons: list[str]

    @property
    def headline(self) -> str:
        return HEADLINES[self.name]


def judge(none: Measures, defended: Measures, calibration: Calibration, max_drop: float) -> Verdict:
    cost, resubmitted, budget = defended["accuracy"] - none["accuracy"], defended["asr_m"], in_points(max_drop)
    gains = [defended[key] - none[key] for key in ("accuracy_under_attack", "accuracy_under_averaging")]
    helps = all(gain.low > 0 for gain in gains)  # an attacker is free to average or not
    facts = [f"On texts that calibration never saw, the calibrated setting changes clean accuracy by {cost}."]
    if resubmitted.n:
        facts.append(f"Of the texts made against the undefended model, {resubmitted} still work within {TRIES} tries.")
    facts.append(
        f"It changes accuracy under a query attack by {gains[0]}, "
        f"and by {gains[1]} if the attacker averages {AVERAGED_DRAWS} answers."
    )

    def verdict(name: str, reason: str) -> Verdict:
        return Verdict(name, [reason, *facts])

    if cost.high < -max_drop and calibration.doubts:
        return verdict(
            "too_few", "A setting chosen from so few texts costs too much. A larger audit may find a better."
        )
    if cost.high < -max_drop:
        return verdict("do_not_use", f"It clearly costs more than the {budget} of accuracy that you allow.")
    if not calibration.best.affordable and not calibration.doubts:
        return verdict("do_not_use", f"In calibration, even the gentlest setting cost more than {budget} of accuracy.")
    if resubmitted.n < LEAST_SUCCESSES:
        found = f"The attack gave {resubmitted.n} of the {LEAST_SUCCESSES} adversarial texts that are needed."
        return verdict("too_few", f"{found} Audit more texts, or try a stronger attack.")
    if any(gain.high < 0 for gain in gains):
        return verdict("do_not_use", "An attacker who can query the model does better with the defence on.")
    if not helps and resubmitted.low > 1 - _LEAST_STOPPED:
        return verdict("do_not_use", "It stops hardly any attacker who tries again.")
    if cost.value < -max_drop - 1e-9 or not cost.low > -max_drop - _UNSEEN_LOSS:
        return verdict("too_few", f"These texts do not show that it costs at most {budget} of accuracy.")
    if helps:
        return verdict("use", "Its measured cost is within your limit, and it helps against both query attackers.")
    if resubmitted.high < 1 - _LEAST_STOPPED:
        return verdict(
            "transfer_only",
            "Its measured cost is within your limit, and it stops some texts that were made against an undefended "
            "copy. An attacker who can query your model may lose nothing by it.",
        )
    return verdict("too_few", "Its measured cost is within your limit, but these texts show no clear benefit.")
