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


def test_only_the_triggers_that_pass_are_pooled():
    backdoor = planted("POR", [100, 90, 10])
    assert backdoor.success("none").value == pytest.approx(0.95)
    assert backdoor.success("none", ["c"]).value == pytest.approx(0.1)
    assert backdoor.success("control").value == pytest.approx(0.07)


def test_a_trigger_adds_nothing_where_the_models_own_errors_explain_its_success():
    disarmed = planted("BadNets", left=30, defended=70)
    assert disarmed.change(ON).value == pytest.approx(-0.7)
    assert disarmed.cost(ON).value == pytest.approx(-0.25)
    assert disarmed.added(ON).value == pytest.approx(0)
    assert planted("BadNets", left=30).added(ON).value == pytest.approx(0.25)


def test_a_trigger_is_weakened_only_if_its_fall_is_clear():
    assert planted("POR", [100, 100, 31], left=30).weakened(ON).value == pytest.approx(2 / 3)
