"""Two models meet the same texts and the same attackers. Both commands measure through this."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pandas as pd

from .. import metrics
from ..analysis import checks
from ..attacks import Recipe, apply_edits
from ..contest import Draws, Runner, Setting
from ..data import OwnData
from ..experiments import Attack, Experiment, Predict, Replay
from ..studies.worst_cases import DIRECT, plan, worst_case
from ..support.keys import digest
from ..variants import is_random
from ..victims import Victim
from . import attackers, stopping
from .sample import Sample
from .scores import AFTER_WORDS, CLEAN, PREAMBLE, QUERY, TRANSFER, Scores
from .terminal import tell
from .verdict import Evidence, Verdict

CONFIRMING_DRAWS = 4


class Subject(NamedTuple):
    """A model as its users would meet it. `name` is its key in summary.json."""

    name: str
    victim: Victim
    defence: Setting = ()

    def asked(self, draws: int) -> int:
        """How often a text is sent. A model that draws nothing would only repeat its answer."""
        return draws if is_random(self.defence) else 1


class Example(NamedTuple):
    """An adversarial example, as a row of adversarial.csv. Both shares are of fresh draws that it fooled."""

    defence: str
    attacker: str
    label: str
    original: str
    adversarial: str
    queries: int
    fools_that_defence: float
    fools_calibrated: float | None  # the second model, if the example was made against the first
    first_text: str | None


@dataclass
class Outcome:
    """What is known after attacking `n` texts, with at most `budget` queries each. None is no limit."""

    n: int
    budget: int | None
    scores: dict[str, Scores]
    examples: list[Example] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    records: dict[Experiment, pd.DataFrame] = field(default_factory=dict)


# It gives None while more texts could change its answer, which is never so at the last look.
Judge = Callable[[Outcome, bool], Verdict | None]


@dataclass(frozen=True)
class Duel:
    """`before` is the model that an attacker may hold a copy of, and `after` the one that is meant to be safer.

    With `takes_worst_case`, a text counts under the query attack by the worst of `worst_case`'s four attacks.
    """

    before: Subject
    after: Subject
    sample: Sample
    recipe: Recipe
    seed: int
    stops_early: bool = True
    takes_worst_case: bool = False
    draws: Draws = Draws(clean=2, judged=4)  # noqa: RUF009  (it is frozen)

    def decide(self, lab: Runner, judge: Judge) -> tuple[Outcome, Verdict]:
        """Attack more and more texts, until the judge has a verdict.

        A gain may only mean that the attacker ran out of queries. So before a verdict that says to rely on that
        gain, the texts that survived are attacked with ten times the budget.
        """
        patient, looks = False, stopping.looks(self.sample.most, len(self.sample.available))
        can_try_harder = self.recipe.max_queries and not self.takes_worst_case
        for n in looks if self.stops_early else looks[-1:]:
            last = n == self.sample.most
            tell(f"Attacking {n} texts")
            outcome = self.measure(lab, n, patient)
            verdict = judge(outcome, last)
            if verdict and verdict.resists_queries and can_try_harder and not patient:
                tell("Attacking the survivors with ten times the budget")
                patient = True
                outcome = self.measure(lab, n, patient)
                verdict = judge(outcome, last)
            if verdict:
                return outcome, verdict
        raise AssertionError("the last look always has a verdict")

    def evidence(self, outcome: Outcome, *, max_drop: float, shortage: str | None, last: bool) -> Evidence:
        before, after = outcome.scores[self.before.name], outcome.scores[self.after.name]
        return Evidence(before, after, budget=outcome.budget, max_drop=max_drop, shortage=shortage, last=last)

    def measure(self, lab: Runner, n: int, patient: bool = False) -> Outcome:
        """Clean accuracy, and every attack on the first n texts. The lab repeats no work that it has recorded."""
        subjects, places = (self.before, self.after), self.sample.places[:n]
        outcome = Outcome(n, self.recipe.max_queries, {each.name: Scores(self.sample) for each in subjects})
        experiments = self.experiments(n)
        outcome.records |= lab.run(dict(zip(experiments, experiments, strict=True)))
        for subject in subjects:
            scores, preamble = outcome.scores[subject.name], self._preamble(subject, n)
            scores.put(CLEAN, scores.table.index, metrics.accuracy(outcome.records[self.clean(subject)]))
            scores.put(PREAMBLE, places, metrics.accuracy(outcome.records[self._judged(subject, preamble)]))
            self._score(outcome, subject, self._attack(subject, n), places)
            outcome.examples += self._examples(outcome, subject, preamble, "preamble")
        checked = [self.clean(each) for each in subjects] + [self._resent(self.after, self._attack(self.before, n))]
        outcome.warnings += checks.problems(dict(zip(checked, checked, strict=True)), outcome.records)
        if patient:
            outcome.budget = attackers.patient(self.recipe).max_queries
            for subject in subjects:
                self._attack_survivors(lab, outcome, subject)
        if self.takes_worst_case:
            for subject in subjects:
                self._take_worst_case(lab, outcome, subject)
        return outcome

    def experiments(self, n: int) -> list[Experiment]:
        """All that `measure` runs, apart from the attack on survivors."""
        found: list[Experiment] = []
        for subject in (self.before, self.after):
            preamble = self._preamble(subject, n)
            found += [self.clean(subject), preamble, self._judged(subject, preamble)]
            found += self._with_replays(subject, self._attack(subject, n))
            if self.takes_worst_case:
                found += plan(subject.victim, **self._worst_case_settings(n))
        return found

    def clean(self, subject: Subject) -> Predict:
        data, draws = self.sample.clean, subject.asked(self.draws.clean)
        return Predict(subject.victim, data, subject.defence, n=len(data.rows), draws=draws, seed=self.seed)

    def _attack(self, subject: Subject, n: int) -> Attack:
        recipe = self.recipe
        if is_random(subject.defence):  # or the attacker would stop at a lucky draw
            recipe = replace(recipe, confirm=CONFIRMING_DRAWS)
        return Attack(subject.victim, self.sample.attacked, recipe, subject.defence, n=n, seed=self.seed)

    def _preamble(self, subject: Subject, n: int) -> Attack:
        return replace(self._attack(subject, n), recipe=Recipe("preamble"), chosen_on=self.sample.spare)

    def _judged(self, subject: Subject, attack: Attack, words: int | None = None) -> Replay:
        """An attack's last texts, or those after so many changed words, on draws that the attacker never saw."""
        return Replay(attack, subject.defence, draws=subject.asked(self.draws.judged), max_edits=words)

    def _resent(self, subject: Subject, attack: Attack) -> Replay:
        """The same texts, sent again and again. If neither model draws, each try ends in other punctuation."""
        if is_random(self.after.defence):
            return Replay(attack, subject.defence, victim=subject.victim, draws=subject.asked(self.draws.tries))
        return Replay(attack, subject.defence, victim=subject.victim, draws=self.draws.tries, vary=True)

    def _with_replays(self, subject: Subject, attack: Attack) -> list[Experiment]:
        found: list[Experiment] = [attack, self._judged(subject, attack)]
        found += [self._judged(subject, attack, words) for words in AFTER_WORDS]
        if subject == self.before:
            found += [self._resent(self.before, attack), self._resent(self.after, attack)]
        return found

    def _attack_survivors(self, lab: Runner, outcome: Outcome, subject: Subject) -> None:
        first = self._attack(subject, outcome.n)
        survived = outcome.records[first].query("outcome == 'failure'").index
        if survived.empty:
            return
        # A later look only appends survivors, so one key serves every look and no text is attacked twice.
        rows = tuple(self.sample.attacked.rows[index] for index in survived)
        survivors = replace(self.sample.attacked, split=f"{subject.name} survivors", content=digest(first), rows=rows)
        attack = replace(first, data=survivors, recipe=attackers.patient(first.recipe), n=len(rows))
        experiments = self._with_replays(subject, attack)
        outcome.records |= lab.run(dict(zip(experiments, experiments, strict=True)))
        self._score(outcome, subject, attack, [self.sample.places[index] for index in survived])

    def _worst_case_settings(self, n: int) -> dict[str, Any]:
        """The first model is the guide, and each model meets the other's adversarial examples."""
        return {
            "data": self.sample.attacked,
            "guide": self.before.victim,
            "n": n,
            "others": [self.before.victim, self.after.victim],
            "defence": (),
            "recipe": self.recipe,
            "seed": self.seed,
        }

    def _take_worst_case(self, lab: Runner, outcome: Outcome, subject: Subject) -> None:
        data = self.sample.attacked
        with warnings.catch_warnings(action="ignore", category=checks.InvalidEvaluationWarning):
            found = worst_case(lab, subject.victim, **self._worst_case_settings(outcome.n))
        if found.warning:
            outcome.warnings.append(f"On the {subject.name} model: {found.warning}")
        scores, places = outcome.scores[subject.name], self.sample.places[: outcome.n]
        scores.put(QUERY, places, found.accuracy())
        for words, key in AFTER_WORDS.items():
            scores.put(key, places, found.accuracy(words))

        wins = found.examples()  # those of the search itself are listed already
        for _, win in wins[wins["attack"] != DIRECT].iterrows():
            row = data.rows[win["index"]]
            assert row.label is not None
            example = Example(
                defence=subject.name,
                attacker=win["attack"],
                label=data.classes[row.label],
                original=row.text,
                adversarial=win["adversarial"],
                queries=win["queries"],
                fools_that_defence=1 - win["right"],
                fools_calibrated=None,
                first_text=None,
            )
            outcome.examples.append(example)

    def _score(self, outcome: Outcome, subject: Subject, attack: Attack, places: Sequence[int]) -> None:
        """Enter one query attack's results, and those of its texts as a transfer attack."""
        scores = outcome.scores[subject.name]
        searched, judged = outcome.records[attack], outcome.records[self._judged(subject, attack)]
        for key in (QUERY, "accuracy_under_attack"):
            scores.put(key, places, metrics.accuracy(judged))
        for words, key in AFTER_WORDS.items():
            scores.put(key, places, metrics.accuracy(outcome.records[self._judged(subject, attack, words)]))
        scores.put("asr_q", places, metrics.attack_success(searched))
        scores.put("asr_d", places, metrics.transfer_success(judged))
        scores.put("queries", places, metrics.queries(searched))
        if subject != self.before:
            outcome.examples += self._examples(outcome, subject, attack, "confirming")
            return
        for target in (self.before, self.after):
            resent, scores = self._resent(target, attack), outcome.scores[target.name]
            answers = outcome.records[resent]
            scores.put(TRANSFER, places, metrics.never_wrong(answers, resent.draws))
            scores.put("asr_s", places, metrics.transfer_success(answers))
            scores.put("asr_m", places, metrics.resubmission_success(answers, resent.draws))
        transferred = outcome.records[self._resent(self.after, attack)]
        outcome.examples += self._examples(outcome, subject, attack, "confirming", transferred)

    def _examples(
        self, outcome: Outcome, subject: Subject, attack: Attack, attacker: str, transferred: pd.DataFrame | None = None
    ) -> list[Example]:
        assert isinstance(attack.data, OwnData)
        searched, judged = outcome.records[attack], outcome.records[self._judged(subject, attack)]
        return examples_of(
            attack.data, searched, judged, defence=subject.name, attacker=attacker, transferred=transferred
        )


def examples_of(
    data: OwnData,
    searched: pd.DataFrame,
    judged: pd.DataFrame,
    *,
    defence: str,
    attacker: str,
    transferred: pd.DataFrame | None = None,
) -> list[Example]:
    """An attack's successes, from its records and those of its replays on the same model and on the other."""
    fools_same = metrics.transfer_success(judged).per_text.tolist()
    fools_other = [None] * len(searched)
    if transferred is not None:
        fools_other = metrics.transfer_success(transferred).per_text.tolist()
    found = []
    for index in searched.query("outcome == 'success'").index:
        row = data.rows[index]
        assert row.label is not None
        example = Example(
            defence=defence,
            attacker=attacker,
            label=data.classes[row.label],
            original=row.text,
            adversarial=apply_edits(row.text, searched["edits"][index]),
            queries=int(searched["queries"][index]),
            fools_that_defence=fools_same[index],
            fools_calibrated=fools_other[index],
            first_text=row.first,
        )
        found.append(example)
    return found
