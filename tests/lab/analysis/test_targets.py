"""The verdicts on our own defences, from records small enough to score by eye."""

import pandas as pd
import pytest

from dynattn_lite.lab.analysis.targets import gains, judged, leads, measures_of, verdicts
from dynattn_lite.lab.metrics import Estimate


def answers(right, attacked="1111", tries=1):
    """Four texts. A 1 in `right` is a right answer, and a 1 in `attacked` is a success on the undefended model."""
    return pd.DataFrame(
        {
            "text": range(4),
            "label": 1,
            "predicted": [[int(each)] * tries for each in right],
            "outcome": ["success" if each == "1" else "failure" for each in attacked],
        }
    )


@pytest.fixture
def records():
    made = {("ACC", "none"): answers("1111"), ("ACC", "ours"): answers("1111")}
    for attacker, undefended, broke, queried, transferred in (
        ("known", "0001", "1110", "1111", "1111"),
        ("new", "0111", "1000", "1101", "0111"),
    ):
        made["query", "none", attacker] = answers(undefended)
        made["query", "ours", attacker] = answers(queried)
        made["ASR_S", "ours", attacker] = answers(transferred, broke)
        made["ASR_M", "ours", attacker] = answers(transferred, broke, tries=10)
    return made


def test_a_text_is_lost_to_any_query_attack_or_any_transferred_text(records):
    together = measures_of(records)["ACC under attack"].loc["all of them"]
    assert together["none"].per_text.tolist() == [0, 0, 0, 1]
    assert together["ours"].per_text.tolist() == [0, 1, 0, 1]


def test_a_gain_that_is_all_one_attackers_goes_when_it_is_set_apart(records):
    found = gains(records, "ours", apart="known").map(lambda each: each.value).to_dict()
    assert found == {"known": 0.75, "new": 0, "all of them": 0.25, "all but known": -0.25}


def test_a_rival_that_met_fewer_attackers_changes_no_gain(records):
    rival = {("ACC", "rival"): answers("1110"), ("query", "rival", "known"): answers("0000")}
    assert gains(records | rival, "ours", "known").equals(gains(records, "ours", "known"))


def test_a_lead_is_judged_only_under_the_attackers_who_queried_both(records):
    rival = {("ACC", "rival"): answers("1111"), ("query", "rival", "new"): answers("1111")}
    assert {who: each.figure.value for who, each in leads(records | rival, "ours", "rival").items()} == {"new": -0.25}

    rival["query", "rival", "known"] = answers("0000")
    found = leads(records | rival, "ours", "rival")
    assert {who: each.figure.value for who, each in found.items()} == {"known": 1, "new": -0.25}
    assert found["known"].verdict == "met"


def test_each_figure_stands_beside_its_own_target(records):
    many = {key: pd.concat([each] * 100, ignore_index=True).assign(text=range(400)) for key, each in records.items()}
    shown = verdicts(many, "ours", "known")
    assert list(shown.columns[::2]) == [
        "ASR_S, 30.0% or less",
        "ASR_M, 40.0% or less",
        "gain, +15.0 points or more",
    ]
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
