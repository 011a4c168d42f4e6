"""Choosing a setting, above all when the attack has found no text."""

from types import SimpleNamespace

import pandas as pd
import pytest

from dynattn_lite import DefensiveDropout, DynamicAttention
from dynattn_lite.lab import Data, Profile, Recipe, Replay, Victim
from dynattn_lite.lab.analysis.checks import ClassLossWarning
from dynattn_lite.lab.contest import Contest, chosen
from dynattn_lite.lab.studies import choose_setting
from dynattn_lite.lab.variants import LatentNoise, Vote

pytestmark = pytest.mark.filterwarnings("ignore::dynattn_lite.lab.InvalidEvaluationWarning")
VICTIM = Victim("none", Data("sample"))


def scripted(outcome="failure", lost=0):
    """A lab in which every setting loses as many texts, and a harsher one moves the probabilities more."""

    def answer(experiment):
        wrong = 0 if isinstance(experiment, Replay) or not experiment.defence else lost
        p_true = 1 - sum((1 - each.beta) * each.m[1] for each in experiment.defence)
        frame = pd.DataFrame({"text": range(10), "label": 0, "outcome": outcome, "p_true": [[p_true]] * 10})
        return frame.assign(predicted=[[int(i < wrong)] for i in range(10)])

    return SimpleNamespace(run=lambda plan: {key: answer(each) for key, each in plan.items()})


@pytest.mark.parametrize("lost", [0, 5], ids=["all are affordable", "none is"])
def test_the_grids_gentlest_is_chosen_but_a_measured_tie_goes_to_the_first(lost):
    def choice(outcome):
        return choose_setting(scripted(outcome, lost), Profile.named("smoke"), VICTIM).setting

    assert choice("failure") == DynamicAttention(0.8, (0.1, 0.2))
    assert choice("success") == DynamicAttention(0, (0.1, 0.2))


def test_a_contest_measures_which_of_several_kinds_is_gentlest(victim, lab):
    contest, hopeless = Contest(victim, Data("sample", "validation", 16), n=2, clean=20), Recipe("pwws", max_queries=1)
    settings = [(DefensiveDropout(0.3),), (LatentNoise(0.5),), (DynamicAttention(0.5),)]
    gentle = (
        DynamicAttention(0, (0.01, 0.01)),
        LatentNoise(0.001),
        Vote(),
    )  # many parts, with little effect
    trials = contest.try_out(lab, hopeless, {"last": [*settings, gentle], "first": [gentle, *settings]}, max_drop=1)
    assert not any(each.n for each in trials["ASR_S"])
    assert chosen(trials).setting.tolist() == [gentle, gentle]


@pytest.mark.parametrize(("lost", "tried"), [(0, 3), (5, 1)])
def test_a_ladder_is_left_at_its_first_setting_that_costs_too_much(lost, tried):
    contest, ladder = Contest(VICTIM, Data("sample"), 10, 10), [(DynamicAttention(beta),) for beta in (0.8, 0.4, 0)]
    trials = contest.try_out(scripted("success", lost), Recipe("pwws"), {"one": ladder}, ladders=True)
    assert trials.setting.tolist() == ladder[:tried]


def test_the_books_rule_warns_of_a_class_that_loses_and_every_class_rules_it_out():
    def answer(experiment):
        """At β = 0, 9 of the 60 positive texts among 1,000 are lost, and no adversarial example works."""
        harsh = experiment.defence == (DynamicAttention(0),)
        frame = pd.DataFrame({"text": range(1000), "label": [1] * 60 + [0] * 940, "outcome": "success"})
        wrong = 9 * harsh if not isinstance(experiment, Replay) else 30 * (not harsh)
        return frame.assign(predicted=[[int(wrong <= place < 60)] for place in range(1000)])

    lab = SimpleNamespace(run=lambda plan: {key: answer(each) for key, each in plan.items()})
    contest, gentle, harsh = (
        Contest(VICTIM, Data("sample"), 1000, 1000),
        (DynamicAttention(0.8),),
        (DynamicAttention(0),),
    )
    with pytest.warns(ClassLossWarning, match="recall of 'positive' by −15.0"):
        assert chosen(contest.try_out(lab, Recipe("pwws"), {"mine": [gentle, harsh]})).setting["mine"] == harsh
    trials = contest.try_out(lab, Recipe("pwws"), {"mine": [gentle, harsh]}, every_class=True)
    assert chosen(trials).setting["mine"] == gentle
