import runpy
from pathlib import Path

import numpy as np
import pytest

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import metrics
from dynattn_lite.lab.auditing import stopping
from dynattn_lite.lab.auditing.verdict import judge
from dynattn_lite.lab.studies.calibration import Calibration, Trial

ATTACKERS = ("resubmission", "confirming", "attack", "averaging")


def measures(lost=0, gains=(0, 0, 0, 0), n=100):
    """450 of 500 clean texts are right, and 30 of n attacked ones, before the loss and the gains."""
    attacked = {f"accuracy_under_{who}": np.arange(n) < 30 + gain for who, gain in zip(ATTACKERS, gains, strict=False)}
    return {key: metrics.share(each) for key, each in (attacked | {"accuracy": np.arange(500) < 450 - lost}).items()}


def calibrated(affordable=True):
    trial = Trial(DynamicAttention(), metrics.share([1]), metrics.share([1]), affordable)
    return Calibration(trial, [trial], [])


@pytest.mark.parametrize(
    ("lost", "gains", "so_far", "at_last"),
    [
        (5, (20, 20), "use", "use"),
        (6, (20, 20), "do_not_use", "do_not_use"),
        (0, (20, 0), "transfer_only", "transfer_only"),
        (0, (20, 5), None, "transfer_only"),
        (0, (0, 20), "do_not_use", "do_not_use"),
        (0, (0, 0), "do_not_use", "do_not_use"),
        (0, (5, 20), None, "do_not_use"),
        (0, (20, -15), "do_not_use", "do_not_use"),
    ],
)
def test_the_last_look_always_decides(lost, gains, so_far, at_last):
    early, late = (judge(measures(), measures(lost, gains), 0.01, last=last) for last in (False, True))
    assert (early and early.name, late.name) == (so_far, at_last)


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ((20, 20, 20, 20), "use"),
        ((0, 20, 20, 20), "do_not_use"),
        ((20, 0, 20, 20), "transfer_only"),
        ((20, 20, 0, 20), "transfer_only"),
        ((20, 20, 20, 0), "transfer_only"),
    ],
)
def test_every_attacker_counts_in_a_full_audit(gains, expected):
    assert judge(measures(), measures(0, gains), 0.01, calibration=calibrated()).name == expected
    assert judge(measures(), measures(0, gains), 0.01, calibration=calibrated(False)).name == "do_not_use"


@pytest.mark.parametrize(
    ("lost", "gains", "offered"), [(0, (20, 20), False), (6, (20, 20), True), (0, (20, 0), True), (0, (0, 0), True)]
)
def test_hardening_is_offered_where_the_defence_falls_short(lost, gains, offered):
    assert ("lab.harden" in judge(measures(), measures(lost, gains), 0.01).next_step) == offered


def test_too_few_texts_can_rule_the_defence_out_and_never_in():
    def verdict(lost, gains, **options):
        return judge(measures(), measures(lost, gains), 0.01, "It needs more.", **options).name

    assert verdict(0, (20, 20)) == verdict(6, (20, 20)) == verdict(0, (5, 5)) == "too_few"
    assert verdict(40, (20, 20)) == verdict(0, (0, 0)) == "do_not_use"
    assert verdict(40, (0, 0, 0, 0), calibration=calibrated()) == "too_few"  # more texts may find a better setting


def test_looking_four_times_keeps_the_error_rate(monkeypatch):
    monkeypatch.syspath_prepend(folder := Path(__file__).parents[3] / "benchmarks")
    simulate = runpy.run_path(str(folder / "audit_errors.py"))["simulate"]

    def share(truth, verdict):
        return np.mean([found == verdict for found, _ in simulate(truth, 0.2, stopping.MOST_TEXTS, 1000)])

    assert share((0, 0.2), "do_not_use") > 0.94
    assert share((0.2, 0.2), "use") > 0.98
    monkeypatch.setattr(stopping, "_Z", 1.645)  # one test's bound, which four looks wear out
    assert share((0, 0.2), "do_not_use") < 0.94
