"""The rule, on made-up scores of 440 ham and 60 spam texts."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dynattn_lite.lab import metrics
from dynattn_lite.lab.auditing import stopping
from dynattn_lite.lab.auditing.scores import PREAMBLE, QUERY, TRANSFER, Scores
from dynattn_lite.lab.auditing.verdict import Evidence, exposure, judge_defence, judge_hardening
from dynattn_lite.lab.data import Text

HAM, SPAM = range(440), range(440, 500)
ROWS = [Text(str(place), int(place in SPAM)) for place in range(500)]
SAMPLE = SimpleNamespace(clean=SimpleNamespace(rows=ROWS, classes=("ham", "spam")), typical=500)
ATTACKS = (TRANSFER, QUERY, "accuracy_under_attack", "accuracy_under_averaging", PREAMBLE)


def scores(lost=(0, 0), gains=()):
    """Before the losses and gains, 400 ham and 54 spam are right, and 15 of each class's 50 attacked texts.

    A gain is a number of texts for each class, or one number for both.
    """
    found = Scores(SAMPLE)
    for label, (places, right) in enumerate([(HAM, 400), (SPAM, 54)]):
        clean = np.arange(len(places)) < right - lost[label]
        if lost[label] and not label:  # the models also differ both ways, so that a small loss is not a clear one
            clean[:15], clean[-15:] = False, True
        found.put("accuracy", places, metrics.share(clean))
        for key, gain in zip(ATTACKS, [*gains, 0, 0, 0, 0, 0], strict=False):
            found.put(key, places[:50], metrics.share(np.arange(50) < 15 + np.broadcast_to(gain, 2)[label]))
    return found


def evidence(lost=(0, 0), gains=(), budget=80, **more):
    return Evidence(scores(), scores(lost, gains), budget, 0.01, **more)


@pytest.mark.parametrize(
    ("lost", "gains", "so_far", "at_last"),
    [
        ((5, 0), (10, 10), "use", "use"),
        ((6, 0), (10, 10), "do_not_use", "do_not_use"),
        ((0, 0), (10, (20, -3)), None, "use"),
        ((0, 0), (10, 0), "transfer_only", "transfer_only"),
        ((0, 0), (10, (2, 3)), None, "transfer_only"),
        ((0, 0), (0, 10), "do_not_use", "do_not_use"),
        ((0, 0), ((2, 3), 10), None, "do_not_use"),
        ((0, 0), (10, -8), "do_not_use", "do_not_use"),
    ],
)
def test_the_last_look_always_decides(lost, gains, so_far, at_last):
    early, late = (judge_defence(evidence(lost, gains, last=last)) for last in (False, True))
    assert (early and early.name, late.name) == (so_far, at_last)


@pytest.mark.parametrize("judge", [judge_defence, judge_hardening])
@pytest.mark.parametrize(
    ("lost", "gains"),
    [((-10, 8), (20, 20)), ((0, 0), (20, (30, -8))), ((0, 0), ((30, -8), 20)), ((0, 0), (20, 20, 0, 0, (10, -8)))],
)
def test_a_clear_loss_on_one_class_outweighs_a_gain_on_average(judge, lost, gains):
    assert judge(evidence(gains=(20, 20))).name == "use"
    verdict = judge(evidence(lost, gains))
    assert verdict.name == "do_not_use"
    assert "“spam”" in verdict.reasons[0]


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ((10, 10, 10, 10), "use"),
        ((0, 10, 10, 10), "do_not_use"),
        ((10, 0, 10, 10), "transfer_only"),
        ((10, 10, 0, 10), "transfer_only"),
        ((10, 10, 10, 0), "transfer_only"),
    ],
)
def test_every_attacker_counts_in_a_full_audit(gains, expected):
    assert judge_defence(evidence(gains=gains), full=True).name == expected
    assert judge_defence(evidence(gains=gains), full=True, none_affordable=True).name == "do_not_use"


@pytest.mark.parametrize(
    ("lost", "gains", "expected"),
    [((0, 0), (0, 10), "use"), ((8, 0), (10, 10), "trade_off"), ((0, 0), (30, 0), "do_not_use")],
)
def test_only_the_query_attack_speaks_for_hardening(lost, gains, expected):
    assert judge_hardening(evidence(lost, gains)).name == expected


@pytest.mark.parametrize(("lost", "doubted"), [((0, 0), False), ((8, 0), True), ((0, 20), True)])
def test_a_verdict_that_rests_on_a_clean_loss_says_that_the_original_may_know_the_texts(lost, doubted):
    assert ("has seen the held-out ones" in judge_hardening(evidence(lost, (10, 10))).next_step) == doubted
    assert "has seen" not in judge_hardening(evidence(lost, (10, 10)), new_texts=True).next_step


@pytest.mark.parametrize(("gains", "offered"), [((10, 10), False), ((10, 0), True), ((0, 0), True)])
def test_each_verdict_names_its_budget_and_offers_hardening_where_the_defence_falls_short(gains, offered):
    verdict = judge_defence(evidence(gains=gains, budget=800))
    assert "800 queries" in verdict.reasons[-1]
    assert ("dynattn harden" in verdict.next_step) == offered


def test_too_few_texts_can_rule_the_defence_out_and_never_in():
    def verdict(lost, gains, **options):
        return judge_defence(evidence((lost, 0), gains, shortage="It needs more."), **options).name

    assert verdict(0, (10, 10)) == verdict(6, (10, 10)) == verdict(0, ((2, 3), 2)) == "too_few"
    assert verdict(40, (10, 10)) == verdict(0, (0, 0)) == "do_not_use"
    assert verdict(40, (0, 0), full=True) == "too_few"  # more texts may find a better setting
    assert judge_hardening(evidence(gains=(20, 20), shortage="It needs more.")).name == "too_few"


def test_exposure_is_each_classs_worst_attack_and_the_most_exposed_class_comes_first():
    sentence = exposure("it", scores(gains=(20, (10, 20), 0, 0, (20, -5))))
    assert "80% of “spam” texts (10% with no attack) and 50% of “ham” texts (9% with no attack)" in sentence


@pytest.mark.parametrize("classes", [1, 2, 3, 7])
@pytest.mark.parametrize("most", [140, 200, 333])
def test_no_look_comes_before_twenty_texts_of_each_class(most, classes):
    looks = stopping.looks(most, classes)
    assert looks[0] >= max(40, 20 * classes)
    assert looks[-1] == most
    assert len(looks) <= 4


def test_looking_four_times_keeps_the_error_rate(monkeypatch):
    monkeypatch.syspath_prepend(folder := Path(__file__).parents[3] / "benchmarks")
    errors = runpy.run_path(str(folder / "audit_errors.py"))["gain_errors"]
    assert errors("20 points against queries alone", 0.2, 200, 500)["too kind"].value < 0.06
    monkeypatch.setattr(stopping, "_Z", 1.3)
    assert errors("20 points against queries alone", 0.2, 200, 500)["too kind"].value > 0.06
