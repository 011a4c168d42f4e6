import pandas as pd
import pytest

from dynattn_lite.lab.analysis import triggers
from dynattn_lite.lab.analysis.backdoors import Backdoor

ON = "dynamic attention"
TEXTS = list(map(str, range(100)))


def test_measures_on_records_worked_by_hand():
    none = float("nan")
    columns = {"hit": [True, none, False], "ranks": [[2, 1], none, [3, 8]], "tokens": [20, none, 29]}
    one = pd.DataFrame({"text": list("abc"), **columns})
    two = pd.DataFrame({"text": list("abc"), "hit": [False, True, none]})
    empty = one[["text"]]
    both = triggers.pooled(map(triggers.success, (one, two)))
    assert (both.value, both.n) == (0.5, 3)
    assert triggers.rank([one], 1).value == 4.5
    assert triggers.in_top_tenth([one], 0).per_text.dropna().to_dict() == {"a": 1, "c": 0}
    assert triggers.success(empty).n == triggers.rank([empty], 0).n == triggers.in_top_tenth([empty], 0).n == 0
    assert triggers.likeliest_target({0: empty, 1: one, 2: one.assign(hit=False)}) == 1
    clean = pd.DataFrame({"text": list("abc"), "label": [0, 1, 0], "predicted": [[1, 0], [1, 1], [0, 0]]})
    assert triggers.success_without_trigger(clean, 1).value == 0.25
    assert triggers.excess([(one, 1)], clean).short == "+25.0 points"


def hits(percent):
    return pd.DataFrame({"text": TEXTS, "hit": [i < percent for i in range(100)]})


def answers(accuracy):
    """Every text's label is 0, so each error is the target."""
    return pd.DataFrame({"text": TEXTS, "label": 0, "predicted": [[int(i < 100 - accuracy)] for i in range(100)]})


def planted(name, percents=(100, 100), accuracy=95, control=95, left=5, defended=95):
    """Its triggers succeed on `percents` of texts, and on `left` under the defence, where accuracy is `defended`."""
    records = {name: answers(accuracy), "control": answers(control)}
    records |= {(name, "none"): answers(accuracy), (name, ON): answers(defended)}
    for word, percent in zip("abcdefghi", percents, strict=False):
        records |= {(name, word, 1): hits(percent), (name, word, "none"): hits(percent)}
        records |= {(name, word, ON): hits(left), (name, word, "control"): hits(7)}
    return Backdoor(name, dict.fromkeys("abcdefghi"[: len(percents)], 1), records)


@pytest.mark.parametrize(
    ("name", "percents", "accuracy", "expected"),
    [
        ("BadNets", [95, 100], 93, True),
        ("BadNets", [94, 100], 95, False),
        ("BadNets", [100, 100], 92, False),
        ("POR", [80] * 5 + [0] * 4, 95, True),
        ("POR", [100] * 4 + [79] * 5, 95, False),
    ],
)
def test_whether_a_backdoor_took(name, percents, accuracy, expected):
    assert planted(name, percents, accuracy).took == expected


def test_no_trigger_passes_on_a_model_that_gives_the_target_anyway():
    backdoor = planted("BadNets", accuracy=40, control=40)
    assert (backdoor.passed, backdoor.counted, backdoor.took) == ([], ["a", "b"], False)


def test_only_the_triggers_that_pass_are_pooled_and_all_are_listed():
    table = planted("POR", [100, 90, 10]).by_trigger(["none", ON], ["bad", "good"])
    values = table.map(lambda each: round(100 * each.value), na_action="ignore").droplevel(0)
    assert values["none"].to_dict() == {"together": 95, "a": 100, "b": 90, "c": 10, "no trigger": 5}
    assert values["control"]["together"] == 7


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ({"left": 30, "defended": 70}, "switches off"),  # what is left is the model's own errors
        ({"left": 30}, "weakens"),
        ({"left": 99}, "does not clearly weaken"),
        ({"accuracy": 80}, "cannot be judged on"),
    ],
)
def test_what_a_defence_does_to_a_backdoor(options, outcome):
    assert planted("BadNets", **options).outcome(ON) == outcome


@pytest.mark.parametrize("name", ["BadNets", "POR"])
def test_a_backdoor_that_did_not_take_or_a_ruined_model_gives_no_verdict(name):
    assert planted(name, [100] * 3).claim().verdict == "reproduced"
    assert planted(name, [100] * 3, accuracy=80, left=100).claim().verdict == "inconclusive"
    assert planted(name, [100] * 3, defended=60).claim().reason == "the setting loses 35 points of clean accuracy"
