import json
import warnings
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import dynattn_lite
from dynattn_lite import DefensiveDropout, DynamicAttention, KnownWords, defend
from dynattn_lite.lab import Attack, Data, Predict, Recipe, Replay, TooFewTextsWarning, Victim, calibrate, metrics
from dynattn_lite.lab import load_victim as load
from dynattn_lite.lab.analysis import checks
from dynattn_lite.lab.data import Text
from dynattn_lite.lab.data.held import OwnData, shuffled
from dynattn_lite.lab.runner.in_memory import InMemory
from dynattn_lite.lab.studies import calibration
from dynattn_lite.lab.studies.informed import Informed
from dynattn_lite.lab.variants import is_random

DATA = OwnData.of([Text(f"text {i}", 0) for i in range(300)], ["a", "b"], "validation")


def answers(n, wrong):
    right = [i >= wrong for i in range(n)]
    draws = {"predicted": [[1 - each] for each in right], "p_true": [[float(each)] for each in right]}
    return pd.DataFrame({"text": range(n), "label": 0, **draws})


def scripted(lost, fooled, successes=40):
    """Runs no model: a setting gets `lost(setting)` clean texts and `fooled(setting)` adversarial ones wrong."""

    def answer(experiment):
        setting = experiment.defence[0] if experiment.defence else None
        replay = isinstance(experiment, Replay)
        wrong = (fooled if replay else lost)(setting) if setting else 0
        frame = answers(experiment.n, wrong)
        return frame.assign(outcome=np.where(frame.index < successes, "success", "failure")) if replay else frame

    return calibration.search(
        SimpleNamespace(run=lambda plan: {k: answer(e) for k, e in plan.items()}), Victim("none"), DATA, 0.01, 0
    )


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


@pytest.mark.filterwarnings("ignore::dynattn_lite.lab.TooFewTextsWarning")
def test_a_list_that_a_doubled_letter_turns_against_the_model_is_not_returned(victim, sample, monkeypatch):
    monkeypatch.setattr(calibration, "LADDERS", [[DynamicAttention(beta=1)]])  # a rival that stops nothing
    texts, labels = zip(*sample.texts(60), strict=True)
    training = [text for text, _ in victim.data.texts()]
    found = calibrate(*load(victim), texts, labels, max_drop=0.5, training_texts=iter(training))
    assert found == DynamicAttention(beta=1)


def test_the_informed_attacker_is_the_labs_eraser(victim, sample, lab):
    known = KnownWords.from_texts((text for text, _ in victim.data.texts()), 1)
    attacker = Informed(*load(victim), OwnData.of(sample.texts(22), sample.classes, "validation"), known.words, 0)
    for defences in [(), (known,)]:
        attack = Attack(victim, sample, Recipe("textfooler", "wordnet", erase=True), defences, n=22)
        assert attacker.accuracy(defences) == metrics.accuracy(lab.run(Replay(attack, defences)))


@pytest.fixture
def play(victim, monkeypatch):
    """Calibrates on a script: how many clean, transferred and (of each 20) erased texts some defences get wrong."""

    def play(erased, transferred=lambda defences: 40 - sum(map(stops, defences)), lost=lambda _: 0, **options):
        def answer(experiment):
            defences, outcome = experiment.defence, "success"
            if not isinstance(experiment, Replay):
                wrong = lost(defences)
            elif experiment.attack.recipe.erase:
                assert experiment.attack.defence == defences
                assert bool(experiment.attack.recipe.confirm) == is_random(defences)
                wrong = erased(defences) * experiment.n / 20
            else:
                wrong, outcome = (transferred(defences), "success") if transferred else (0, "failure")
            return answers(experiment.n, wrong).assign(outcome=outcome)

        monkeypatch.setattr(InMemory, "run", lambda _, plan: {key: answer(each) for key, each in plan.items()})
        return calibrate(*load(victim), [row.text for row in DATA.rows], [0] * 300, **options)

    return play


TRAINING = ["good good film", "good plot, good plot"]


def stops(defence):
    return 20 - len(defence.words) if isinstance(defence, KnownWords) else 10 * (1 - defence.beta)


def has_list(defences):
    return any(isinstance(each, KnownWords) for each in defences)


@pytest.mark.parametrize("combine", [False, True])
@pytest.mark.parametrize("with_list", [20, 11, 10], ids=["clearly worse", "a little worse", "no better"])
def test_a_list_must_beat_no_defence_against_an_attacker_who_knows_it(play, with_list, combine):
    found = play(lambda defences: with_list if has_list(defences) else 10, training_texts=TRAINING, combine=combine)
    assert found == ((DynamicAttention(),) if combine else DynamicAttention())


def test_a_list_that_does_may_win_and_survives_json(play):
    given = [*TRAINING, *[row.text for row in DATA.rows] * 5]  # the texts to calibrate on must not be counted
    found = play(lambda defences: 10 - has_list(defences), training_texts=given)
    assert KnownWords(**json.loads(json.dumps(asdict(found)))) == found == KnownWords(["good"])


def test_attention_is_ranked_by_an_attacker_who_knows_it(play):
    assert play(lambda defences: 11 if defences and defences[0].beta < 0.4 else 10).beta == 0.4
    assert play(lambda defences: 1 if defences and defences[0].beta == 0.6 else 10).beta == 0.6
    assert play(lambda defences: 19 if defences and defences[0].beta < 0.9 else 10) == calibration.LAST_RESORT
    with pytest.raises(ValueError, match="worse than no defence"):
        play(lambda defences: 19 if defences else 10)
    with pytest.raises(ValueError, match=r"no setting costs as little as max_drop=0\.01: the gentlest"):
        play(lambda _: 10, lost=lambda defences: 9 * len(defences))


def test_with_no_adversarial_text_the_gentlest_is_returned(play):
    with pytest.warns(TooFewTextsWarning, match="only 0 adversarial"):
        found = play(lambda defences: 10 - has_list(defences), None, training_texts=TRAINING, combine=True)
    assert found == (DynamicAttention(0.8),)


@pytest.mark.parametrize(
    ("costly", "words", "attention"),
    [
        (lambda defences: False, ("good", "plot"), DynamicAttention(0, (0.3, 0.3))),  # count 3 is never paired
        (lambda defences: len(defences) == 2, ("good",), None),
        (lambda defences: len(defences) == 1 and isinstance(defences[0], KnownWords), None, DynamicAttention()),
    ],
    ids=["all are affordable", "pairs cost too much", "lists do, and their pairs pass on luck"],
)
def test_a_pair_wins_only_if_it_and_its_list_are_affordable(play, costly, words, attention):
    found = play(
        lambda each: 10 - bool(each), lost=lambda each: 9 * costly(each), training_texts=TRAINING, combine=True
    )
    assert found == tuple(filter(None, [words and KnownWords(words), attention]))


@pytest.mark.filterwarnings("ignore::dynattn_lite.lab.TooFewTextsWarning")
def test_a_pair_is_measured_as_defend_applies_it_and_survives_json(victim, sample, monkeypatch):
    searches, search = [], calibration.search
    monkeypatch.setattr(calibration, "search", lambda *given: searches.append(search(*given)) or searches[-1])
    monkeypatch.setattr(Informed, "accuracy", lambda _, defences, quick=False: metrics.share([bool(defences)] * 20))
    monkeypatch.setattr(calibration, "LADDERS", [])
    monkeypatch.setattr(calibration, "COUNTS", (1,))
    monkeypatch.setattr(calibration, "BESIDE_A_LIST", [DynamicAttention(0, (0.6, 0.6))])
    model, tokenizer = load(victim)
    texts, labels = zip(*sample.texts(40), strict=True)
    training = [text for text, _ in victim.data.texts()]
    calibrate(model, tokenizer, texts, labels, max_drop=0.9, training_texts=training, combine=True)

    def accuracy():
        logits = model.eval()(**tokenizer(list(texts), padding=True, return_tensors="pt")).logits
        return (logits.argmax(-1) == torch.tensor(labels)).float().mean().item()

    (alone, pair), before = (each.trials[0] for each in searches[:2]), accuracy()
    assert pair.change.value != alone.change.value
    with defend(model, *pair.setting, tokenizer=tokenizer):
        assert accuracy() - before == pytest.approx(pair.change.value, abs=1e-6)
    stored = json.dumps({type(each).__name__: asdict(each) for each in pair.setting})
    assert tuple(getattr(dynattn_lite, kind)(**each) for kind, each in json.loads(stored).items()) == pair.setting


def test_combining_needs_training_texts(victim):
    with pytest.raises(ValueError, match="combine=True needs training_texts"):
        calibrate(*load(victim), ["a film"], [0], combine=True)


@pytest.mark.parametrize(
    ("training", "cause"),
    [("one string", "not one string"), ([], "holds no text"), (["A film!"], "holds no text"), ([None], "holds None")],
)
def test_bad_training_texts_name_their_cause(victim, training, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        calibrate(*load(victim), ["a film"], [0], training_texts=training)


def test_a_small_corpus_gives_a_short_ladder():
    ladder = calibration._known_words(["good good film", "good plot, good plot"], DATA)
    assert [each.words for each in ladder] == [("film", "good", "plot"), ("good", "plot"), ("good",)]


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
