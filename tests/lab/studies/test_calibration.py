import json
import warnings
from collections import Counter
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from dynattn_lite import DefensiveDropout, DynamicAttention, defend
from dynattn_lite.lab import Attack, Data, Predict, Replay, TooFewTextsWarning, Victim, calibrate
from dynattn_lite.lab import load_victim as load
from dynattn_lite.lab.analysis import checks
from dynattn_lite.lab.data import OwnData, Text, shuffled
from dynattn_lite.lab.runner.in_memory import InMemory
from dynattn_lite.lab.studies import calibration

DATA = OwnData.of([Text(f"text {i}", i % 2) for i in range(300)], ["a", "b"], "validation")
RARE_SPAM = OwnData.of([Text(f"text {i}", int(i >= 940)) for i in range(1000)], ["ham", "spam"], "validation")


def answers(experiment, wrong, successes=40):
    """Records in which the last so many texts get the wrong label."""
    rows = []
    for place, text in enumerate(experiment.data.texts(experiment.n)):
        right = place < experiment.n - wrong
        predicted = text.label if right else 1 - text.label
        outcome = "success" if place >= experiment.n - successes else "failure"
        rows.append((text.id, text.label, outcome, [predicted], [float(right)]))
    return pd.DataFrame(rows, columns=["text", "label", "outcome", "predicted", "p_true"])


def scripted(lost, fooled, successes=40, data=DATA):
    """Runs no model: a setting gets `lost(setting)` clean texts and `fooled(setting)` adversarial ones wrong."""

    def answer(experiment):
        script = fooled if isinstance(experiment, Replay) else lost
        return answers(experiment, script(*experiment.defence) if experiment.defence else 0, successes)

    lab = SimpleNamespace(run=lambda plan: {key: answer(each) for key, each in plan.items()})
    return calibration.search(lab, Victim("none"), data, 0.01, 0)


def test_the_strongest_affordable_setting_wins():
    lost = {0.8: 0, 0.6: 1, 0.4: 3, 0.2: 4, 0.0: 0}  # beta 0 passes by luck, behind a rung that fails
    found = scripted(lambda s: lost[s.beta] * (1 if s.m[0] == 0.1 else 2), lambda s: 10 + 20 * s.beta - 10 * s.m[0])
    assert found.best.setting == DynamicAttention(0.4, (0.1, 0.2))
    assert found.best.change.value == pytest.approx(-0.01)
    assert [trial.affordable for trial in found.trials] == [True, True, True, False, True, True, False]
    assert found.doubts == []


def test_no_affordable_setting_and_no_adversarial_text_are_both_reported():
    assert not scripted(lambda _: 9, lambda _: 0).best.affordable
    assert scripted(lambda s: 9 * (s.beta < 0.9), lambda _: 0).best.setting == calibration.LAST_RESORT
    blind = scripted(lambda _: 0, lambda _: 0, successes=0)
    assert blind.best.setting.beta == 0.8
    assert "only 0 adversarial" in blind.doubts[0]


def test_a_calibrated_defence_keeps_accuracy_and_survives_json(victim):
    model, tokenizer = load(victim)
    texts, labels = zip(*Data("sample", max_words=20).texts(150), strict=True)
    names = [model.config.id2label[label] for label in labels]
    with warnings.catch_warnings():
        warnings.simplefilter("error", TooFewTextsWarning)
        defence = calibrate(model.train(), tokenizer, texts, names, max_drop=0.03)
    assert all(module.training for module in model.modules())
    assert DynamicAttention(**json.loads(json.dumps(asdict(defence)))) == defence

    def accuracy():
        logits = model.eval()(**tokenizer(list(texts) * 5, padding=True, return_tensors="pt")).logits
        return (logits.argmax(-1) == torch.tensor(labels * 5)).float().mean()

    before = accuracy()
    with defend(model, defence, tokenizer=tokenizer, seed=0):
        assert accuracy() >= before - 0.045  # the limit, and the noise of other draws


def test_a_setting_that_clearly_costs_a_rare_class_its_recall_is_not_chosen():
    found = scripted(lambda s: 9 * (s.beta < 0.6), lambda s: 10 + 20 * s.beta, data=RARE_SPAM)
    harsh = found.trials[2]
    assert harsh.change.value == pytest.approx(-0.009)  # within the limit, on average
    assert harsh.by_class["spam"].value == pytest.approx(-9 / 60)
    assert not harsh.affordable
    assert found.best.setting.beta == 0.6


def test_the_attacked_texts_are_balanced_as_far_as_a_rare_class_lasts():
    def attacked(rows):
        data = OwnData.of(rows, RARE_SPAM.classes, "validation")
        attack = calibration.contest(Victim("none"), data, 0).attack(calibration.ATTACK)
        return Counter(text.label for text in attack.data.texts(attack.n))

    assert attacked(RARE_SPAM.rows) == {0: 30, 1: 30}
    assert attacked(RARE_SPAM.rows[:947]) == {0: 53, 1: 7}


@pytest.fixture
def play(victim, monkeypatch):
    """Calibrates on a script: how many clean texts, and how many under queries, a defended model gets wrong."""

    def play(lost=0, queried=10, rows=DATA.rows):
        def answer(experiment):
            if not isinstance(experiment, Replay):
                return answers(experiment, lost if experiment.defence else 0)
            if experiment.attack.defence:
                assert experiment.attack.recipe.confirm
                return answers(experiment, queried)
            return answers(experiment, 20)

        monkeypatch.setattr(InMemory, "run", lambda _, plan: {key: answer(each) for key, each in plan.items()})
        monkeypatch.setattr(calibration, "shuffled", lambda texts, seed: texts)
        return calibrate(*load(victim), *zip(*rows, strict=True))

    return play


def test_a_setting_that_costs_too_much_or_does_harm_is_refused(play):
    assert play() == DynamicAttention(0.8)
    with pytest.raises(ValueError, match=r"max_drop=0\.01: the gentlest changes accuracy by −1.3"):
        play(lost=4)
    with pytest.raises(ValueError, match=r"the gentlest changes the recall of 'positive' by −15.0"):
        play(lost=9, rows=RARE_SPAM.rows)
    with pytest.raises(ValueError, match="worse than no defence"):
        play(queried=40)
    with pytest.warns(TooFewTextsWarning, match="changes accuracy by −1.7"):
        play(queried=21)
    with pytest.warns(TooFewTextsWarning, match="'positive' has 7 texts"):
        play(rows=RARE_SPAM.rows[:947])


def test_too_few_texts_are_named(victim, sample):
    texts, labels = zip(*sample.texts(8), strict=True)
    with pytest.warns(TooFewTextsWarning, match="1 point takes 300 distinct texts, and there are 8"):
        assert isinstance(calibrate(*load(victim), pd.Series(texts * 50), np.array(labels * 50)), DynamicAttention)


@pytest.mark.parametrize(
    ("texts", "labels", "max_drop", "cause"),
    [
        ("one string", [0], 0.01, "not one string"),
        (["a", "b"], [0], 0.01, "got 2 and 1"),
        ([], [], 0.01, "got 0 and 0"),
        (["a", None], [0, 1], 0.01, r"texts\[1\]"),
        (["a", "b"], [0, 2], 0.01, r"labels\[1\] is 2"),
        (["a"], [0], 1, "one point"),
    ],
)
def test_bad_input_names_its_cause(victim, texts, labels, max_drop, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        calibrate(*load(victim), texts, labels, max_drop)


def test_a_defended_model_is_refused(victim):
    model, tokenizer = load(victim)
    with defend(model, DefensiveDropout()), pytest.raises(ValueError, match="already defended"):
        calibrate(model, tokenizer, ["a"], [0])


def test_a_loaded_model_gives_the_labs_records(victim, sample, lab):
    replay = Replay(Attack(victim, sample, "pwws", n=8), DynamicAttention(), draws=3)
    ours, labs = InMemory(*load(victim)).run({0: replay})[0], lab.run(replay)
    assert ours.outcome.tolist() == labs.outcome.tolist()
    assert np.allclose(ours.p_true.tolist(), labs.p_true.tolist(), atol=2e-4)


def test_the_order_of_texts_follows_the_seed_alone():
    texts = [Text(f"Text {i}", i % 2) for i in range(50)]
    assert shuffled([*reversed(texts), Text("text  7", 1)], 0) == shuffled(texts, 0) != shuffled(texts, 1)


def test_a_repeated_text_takes_its_commonest_label():
    assert shuffled([Text("x", 0), *[Text("x", 1)] * 2, Text("tie", 0), Text("Tie", 1)], 0) == [Text("x", 1)]


def test_an_invalid_evaluation_is_named(victim, sample, lab):
    def problems(**plan):
        plan["none"] = Predict(victim, sample, n=30)
        return " ".join(checks.problems(plan, lab.run(plan)))

    assert problems(sound=Predict(victim, sample, DynamicAttention(), n=30, draws=4)) == ""
    assert "had no effect" in problems(idle=Predict(victim, sample, DynamicAttention(beta=1), n=30, draws=4))
    assert "frozen" in problems(fixed=Predict(victim, sample, DynamicAttention(m=(0.3, 0.3)), n=30, draws=4))
    assert "of 8 test texts" in problems(few=Replay(Attack(victim, sample, "pwws", n=8), DynamicAttention()))
