"""The verdicts on our own defences, from records small enough to score by eye."""

import pytest

from dynattn_lite.lab.analysis.targets import gains, judged, judgements, leads, measures_of
from dynattn_lite.lab.metrics import Estimate, share

UNDER_ATTACK = "ACC under attack"
# A digit for each of four texts. A dash is a text that the attack did not break on the undefended model.
CELLS = {("", "none", "ACC"): "1111", ("", "ours", "ACC"): "1111"}
for attack, undefended, queried, fooled in (("known", "0001", "1111", "000-"), ("new", "0111", "1101", "1---")):
    CELLS |= {(attack, "none", UNDER_ATTACK): undefended, (attack, "ours", UNDER_ATTACK): queried}
    for measure in ("ASR_S", "ASR_M"):
        CELLS |= {(attack, "none", measure): fooled.replace("0", "1"), (attack, "ours", measure): fooled}


@pytest.fixture
def results(tidy):
    def results(rival=(), copies=1):
        cells = CELLS | {
            (attack, "rival", UNDER_ATTACK if attack else "ACC"): each for attack, each in dict(rival).items()
        }
        return tidy(
            {("", *key): share([None if x == "-" else int(x) for x in each * copies]) for key, each in cells.items()}
        )

    return results


def test_a_text_is_lost_to_any_query_attack_or_any_transferred_text(results):
    together = measures_of(results())[UNDER_ATTACK].loc["all of them"]
    assert together["none"].per_text.tolist() == [0, 0, 0, 1]
    assert together["ours"].per_text.tolist() == [0, 1, 0, 1]


def test_a_gain_that_is_all_one_attackers_goes_when_it_is_set_apart(results):
    found = gains(results(), "ours", apart="known").map(lambda each: each.value).to_dict()
    assert found == {"known": 0.75, "new": 0, "all of them": 0.25, "all but known": -0.25}


def test_a_rival_that_met_fewer_attackers_changes_no_gain(results):
    assert gains(results({"": "1110", "known": "0000"}), "ours", "known").equals(gains(results(), "ours", "known"))


def test_a_lead_is_judged_only_under_the_attackers_who_queried_both(results):
    rival = {"": "1111", "new": "1111"}
    assert {who: each.figure.value for who, each in leads(results(rival), "ours", "rival").items()} == {"new": -0.25}
    found = leads(results(rival | {"known": "0000"}), "ours", "rival")
    assert {who: each.figure.value for who, each in found.items()} == {"known": 1, "new": -0.25}
    assert found["known"].verdict == "met"


def test_each_figure_stands_beside_its_own_target(results):
    shown = judgements(results(copies=100), "ours", "known")
    assert list(shown.columns[::2]) == ["ASR_S, 30.0% or less", "ASR_M, 40.0% or less", "gain, +15.0 points or more"]
    assert shown.iloc[:2, 1::2].to_numpy().tolist() == [["met"] * 3, ["missed"] * 3]


@pytest.mark.parametrize(
    ("low", "high", "at_most", "at_least"),
    [
        (0.1, 0.29, "met", "missed"),
        (0.1, 0.31, "too close to call", "too close to call"),
        (0.31, 0.5, "missed", "met"),
        (0.1, 0.3, "met", "too close to call"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, at_most, at_least):
    figure = Estimate((low + high) / 2, low, high, 100, "%")
    assert (judged(figure, most=0.3).verdict, judged(figure, least=0.3).verdict) == (at_most, at_least)
