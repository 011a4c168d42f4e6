"""The advice, in words. It is about one setting or one trained model, which the test texts did not choose."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..analysis.choice import is_affordable, loses_clearly
from ..studies.calibration import in_points
from . import stopping
from .scores import CLEAN, MEASURES, PREAMBLE, QUERY, TRANSFER, Scores

_NAMED_CLASSES = 4  # a sentence names no more classes than this, and the report's tables have the rest
_RUINOUS_LOSS = 0.05  # of one class's recall: no gain under attack makes up for it
_TOO_FEW, _CHECK_LABELS = "Too few texts to tell", "Check the labels first"
_ON_A_DEFENCE = {
    "use": "Use the defence, with this setting",
    "transfer_only": "The defence helps only against transfer attacks",
    "do_not_use": "The defence is not worth it here",
    "too_few": _TOO_FEW,
}
_ON_HARDENING = {
    "use": "Use the hardened model",
    "trade_off": "The hardened model is harder to fool, but less accurate",
    "do_not_use": "Keep the original model",
    "too_few": _TOO_FEW,
}
_MORE_TEXTS = "Run the command again with as many texts as it needs."
_HARDEN = "If you can train the model, try adversarial training: dynattn harden MODEL DATA --out DIR"
_SEEN_BEFORE = (
    "If the original model was trained on these texts, it has seen the held-out ones, so the true loss is probably "
    "smaller. In that case, run the command with new texts as --held-out, and a new --out."
)
_FULL = "A full audit (--full, with a new --out) tries other settings."


class Verdict(NamedTuple):
    """The first of the `reasons` decided, and the others give the figures."""

    name: str
    headline: str
    reasons: list[str]
    next_step: str

    @property
    def resists_queries(self) -> bool:
        return self.name in ("use", "trade_off")

    @property
    def recommends(self) -> bool:
        return self.name in ("use", "transfer_only")


@dataclass(frozen=True)
class Evidence:
    """Two models' scores, under an attacker with `budget` queries for each text.

    `shortage` says what a decision needs and these texts lack, if anything. `last` means that no more will come.
    """

    before: Scores
    after: Scores
    budget: int | None
    max_drop: float
    shortage: str | None = None
    last: bool = True

    def class_loss(self, limit: float) -> str | None:
        """A sentence about the first class whose recall on clean texts clearly falls, and by more than the limit."""
        for label, name in self.after.classes.items():
            change = self.after.change(CLEAN, self.before, label)
            if loses_clearly(change, limit):
                return f"It clearly harms “{name}” texts: with no attack, their recall changes by {change}."
        return None

    def harm(self, keys: Sequence[str]) -> str | None:
        """A sentence about the first of these attacks that clearly does better than before, on any class or on all."""
        for key in keys:
            gain, attack = self.after.gain(key, self.before), MEASURES[key].title.lower()
            if stopping.does_harm(gain):
                return f"The {attack} clearly does more harm than before."
            for label in stopping.harmed_classes(gain, self.after.attacked_labels):
                return f"The {attack} clearly does more harm to “{self.after.classes[label]}” texts than before."
        return None

    def facts(self, keys: Sequence[str]) -> list[str]:
        """The cost, the gain against each attack, and the attacker's budget."""
        found = [f"With no attack, accuracy changes by {self._changes(CLEAN)}."]
        for key in keys:
            found.append(f"Under the {MEASURES[key].title.lower()}, it changes by {self._changes(key)}.")
        if self.budget is None:
            return [*found, "The attacker had no limit on queries."]
        return [*found, f"This holds for an attacker with {self.budget} queries for each text. More were not tested."]

    def _changes(self, key: str) -> str:
        changes = {name: self.after.change(key, self.before, label) for label, name in self.after.classes.items()}
        measured = [name for name in changes if changes[name].n]
        worst = sorted(measured, key=lambda name: changes[name].value)[:_NAMED_CLASSES]
        overall = str(self.after.change(key, self.before))
        if len(measured) == 1:
            return f"{overall} on “{measured[0]}”"
        listed = ", ".join(f"{changes[name].number(changes[name].value)} on “{name}”" for name in worst)
        if len(worst) < len(measured):
            return f"{overall}, and at worst by {listed}"
        return f"{overall}: {listed}"


def check_labels(swapped: str) -> Verdict:
    reasons = [swapped, "Until they are right, the figures mean little."]
    return Verdict("check_labels", _CHECK_LABELS, reasons, "Correct the labels, and run again with a new --out.")


def judge_defence(evidence: Evidence, *, full: bool = False, none_affordable: bool = False) -> Verdict | None:
    """Whether to use a defence, or None if more texts are needed. A `full` audit has two more query attackers."""
    before, after, limit = evidence.before, evidence.after, in_points(evidence.max_drop)
    query_keys = [QUERY]
    if full:
        query_keys += ["accuracy_under_attack", "accuracy_under_averaging"]
    keys = [*query_keys, TRANSFER, PREAMBLE]

    def verdict(name: str, reason: str, next_step: str) -> Verdict:
        return Verdict(name, _ON_A_DEFENCE[name], [reason, *evidence.facts(keys)], next_step)

    def rejected(reason: str) -> Verdict:
        if full:
            return verdict("do_not_use", reason, f"Leave the defence off. {_HARDEN}")
        return verdict("do_not_use", reason, f"Leave the defence off. {_FULL} {_HARDEN}")

    def too_few() -> Verdict | None:
        return verdict("too_few", str(evidence.shortage), _MORE_TEXTS) if evidence.last else None

    # Too few texts can still rule a defence out, but not in a trial, nor where more might find a better setting.
    transfer, queries = after.gain(TRANSFER, before), [after.gain(key, before) for key in query_keys]
    if evidence.shortage and (full or len(transfer) < stopping.LEAST_TEXTS):
        return too_few()
    if none_affordable:
        return rejected(f"In calibration, even the gentlest setting cost more than {limit}, overall or on one class.")
    cost = after.change(CLEAN, before)
    if cost.high < -evidence.max_drop:
        return rejected(f"It clearly costs more than the {limit} of accuracy that --max-drop allows.")
    loss = evidence.class_loss(evidence.max_drop) or evidence.harm(keys)
    if loss:
        return rejected(loss)
    if not evidence.shortage and not is_affordable(cost, evidence.max_drop):
        return rejected(f"On these texts, it costs more than the {limit} of accuracy that --max-drop allows.")

    decision = stopping.decide(transfer, queries, after.attacked_labels, evidence.last and not evidence.shortage)
    if decision == "do_not_use" and transfer.mean() >= stopping.WORTHWHILE:
        return rejected("It may gain against a transfer attack, but not clearly. A larger --n could tell.")
    if decision == "do_not_use":
        return rejected(f"It gains under {in_points(stopping.WORTHWHILE)} against an attacker who tries again.")
    if evidence.shortage:
        return too_few()
    if decision == "use":
        reason = "Its measured cost is within your limit, and it clearly gains against transfer and query attacks."
        return verdict("use", reason, "Switch the defence on, and watch each class's recall on your live texts.")
    if decision == "transfer_only":
        reason = (
            "Its measured cost is within your limit, and it stops some adversarial examples that were made against "
            "an undefended copy. It shows no clear gain against an attacker who can query your model."
        )
        return verdict("transfer_only", reason, f"Switch it on if attackers cannot query your model. {_HARDEN}")
    return None


def judge_hardening(evidence: Evidence, new_texts: bool = False) -> Verdict | None:
    """Whether to use a hardened model, or None if more texts are needed.

    Only the query attack can show a gain. Any newly trained model resists examples that were made against another.
    `new_texts` means that the user gave the test texts apart, so the original model should not have seen them.
    """
    before, after = evidence.before, evidence.after
    keys = [QUERY, TRANSFER, PREAMBLE]
    doubt = "" if new_texts else f" {_SEEN_BEFORE}"

    def verdict(name: str, reason: str, next_step: str) -> Verdict:
        return Verdict(name, _ON_HARDENING[name], [reason, *evidence.facts(keys)], next_step)

    again = "More texts or more --epochs may help. Give them a new --out."
    loss = evidence.class_loss(max(_RUINOUS_LOSS, evidence.max_drop))
    if loss:
        return verdict("do_not_use", loss, again + doubt)
    harm = evidence.harm(keys)
    if harm:
        return verdict("do_not_use", harm, again)
    if evidence.shortage:
        return verdict("too_few", evidence.shortage, _MORE_TEXTS) if evidence.last else None
    gain = after.gain(QUERY, before)
    gains = stopping.is_worthwhile(gain)
    unclear = gains is None or (gains and stopping.may_harm_a_class(gain, after.attacked_labels))
    if unclear and not evidence.last:
        return None
    if not gains:
        least = in_points(stopping.WORTHWHILE)
        return verdict("do_not_use", f"Training brought no clear gain of {least} against a query attack.", again)
    cost = evidence.class_loss(evidence.max_drop)
    if not cost and not is_affordable(after.change(CLEAN, before), evidence.max_drop):
        cost = f"It loses more than the {in_points(evidence.max_drop)} of clean accuracy that --max-drop allows."
    if cost:
        weigh = "Use it only if attacks cost you more than the extra mistakes would."
        return verdict("trade_off", cost, weigh + doubt)
    reason = "It clearly gains against a query attack, and its measured cost on clean texts is within your limit."
    return verdict("use", reason, "Serve it in place of the original, and watch each class's recall on live texts.")


def exposure(model: str, scores: Scores) -> str:
    """How often a model is wrong under the attack that harms each class most, as one sentence."""
    wrong = {}
    for label in scores.classes:
        if scores.estimate(QUERY, label).n:
            wrong[label] = 1 - min(scores.estimate(key, label).value for key in (QUERY, TRANSFER, PREAMBLE))
    parts = []
    for label in sorted(wrong, key=lambda label: -wrong[label])[:_NAMED_CLASSES]:
        unattacked = 1 - scores.estimate(CLEAN, label).value
        parts.append(f"{wrong[label]:.0%} of “{scores.classes[label]}” texts ({unattacked:.0%} with no attack)")
    listed = parts[-1]
    if len(parts) > 1:
        listed = f"{', '.join(parts[:-1])} and {parts[-1]}"
    sentence = f"Under attack, {model} misclassifies {listed}."
    if len(wrong) > len(parts):
        sentence += f" These are the most exposed of {len(wrong)} classes."
    return sentence
