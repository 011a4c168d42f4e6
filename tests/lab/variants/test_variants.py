"""The controls, the ideas, and the attackers who know that a model is random."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
import tiny
import torch

from dynattn_lite import DefensiveDropout, DynamicAttention, KnownWords, defend, is_defended, record_attention
from dynattn_lite.defences.words import words_in
from dynattn_lite.lab import Attack, Data, Predict, Recipe, Replay, Victim, apply_edits, load_victim, metrics
from dynattn_lite.lab.contest import Contest, chosen
from dynattn_lite.lab.data import lexicons
from dynattn_lite.lab.serving import serve
from dynattn_lite.lab.variants import HideRare, Keyed, LatentNoise, RandomTokens, Vote, is_random
from dynattn_lite.lab.victims import train
from dynattn_lite.lab.victims.hardening import AdversarialTraining, Practice
from dynattn_lite.lab.victims.train_step import TrainStep

DROPOUT = DefensiveDropout(0.3)
SETTINGS = {
    "random tokens": (RandomTokens(0, (0.3, 0.3)),),
    "latent noise": (LatentNoise(0.5),),
    "vote": (DROPOUT, Vote(3)),
    "keyed": (DROPOUT, Keyed()),
    "keyed vote": (DROPOUT, Keyed(), Vote(3)),
    "known words": (HideRare(2),),
}


def service_of(kind="bert"):
    service = serve(tiny.model(kind), tiny.tokenizer(), training=tiny.training())
    return service


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_an_answer_depends_on_its_own_text_and_seed(setting, kind):
    service, short, long = service_of(kind), tiny.text(14), tiny.text(20, 1)
    before = service.ask([short])[0]
    with service.defended(setting):
        alone, in_company = service.ask([short], [7])[0], service.ask([long, short], [1, 7])[1]
        others = torch.stack(service.ask([short] * 4, range(4)))
    tiny.assert_close(alone, in_company)
    tiny.assert_differs(alone, before)
    assert bool((others - alone).abs().max() > 1e-3) == is_random(setting)
    tiny.assert_close(service.ask([short])[0], before)


def test_random_tokens_are_as_many_as_the_top_ones_and_evenly_spread():
    net, inputs = tiny.model(), tiny.tokenizer()([tiny.text(10)] * 400, return_tensors="pt")
    with defend(net, RandomTokens(0, (0.3, 0.3)), tokenizer=tiny.tokenizer(), seed=0), record_attention(net) as seen:
        tiny.logits(net, inputs)
    picked = torch.stack(seen.chosen)
    assert (picked.sum(-1) == 3).all() and not picked[..., [0, -1]].any()
    assert (picked[..., 1:-1].float().mean((0, 1)) - 0.3).abs().max() < 0.05
    assert not torch.equal(picked[0], picked[1])


@pytest.mark.parametrize(("kind", "read"), [("bert", 0), ("gpt2", 10)])
def test_latent_noise_has_its_size_on_the_token_that_the_head_reads(kind, read):
    service, outputs = service_of(kind), []
    first = next(module for name, module in service.model.named_modules() if name.endswith(("n.self", ".attn")))
    for setting in [(), (LatentNoise(0.5),)]:
        with service.defended(setting), first.register_forward_hook(lambda _m, _i, out: outputs.append(out[0])):
            service.ask([tiny.text(9)] * 150, range(150))
    noise = outputs[1] - outputs[0]
    assert noise.abs().sum((0, 2)).nonzero().flatten().tolist() == [read]
    assert float(noise[:, read].std() / outputs[0][0, read].square().mean().sqrt()) == pytest.approx(0.5, rel=0.05)


def test_a_vote_follows_the_majority_and_not_the_surest_draw():
    draws = iter(torch.tensor([[[9.0, 0, 0]], [[0, 1, 0]], [[0, 3, 1]]]))
    assert Vote(3)._vote(lambda _rows: next(draws), [[1]]).tolist() == [[0, 2, 0.5]]


def test_a_key_changes_with_the_secret_and_with_any_token():
    service, answers = service_of(), []
    for secret in (0, 1):
        with service.defended((DROPOUT, Keyed(secret))):
            answers.append(service.ask([tiny.text(9), tiny.text(9) + "  "]))
    tiny.assert_close(*answers[0])
    tiny.assert_differs(answers[0][0], answers[1][0])


@pytest.mark.parametrize("setting", [(Vote(),), (Keyed(),), (HideRare(2), Keyed())])
def test_a_defence_with_no_draw_to_work_on_is_refused(setting):
    service = service_of()
    with pytest.raises(ValueError, match="random defence"), service.defended(setting):
        pass
    assert service.defence == ()


def test_rare_words_need_training_texts(small_bert, sample):
    for make in (
        lambda v: Predict(v, sample, HideRare(2), n=1),
        lambda v: Attack(v, sample, Recipe("pwws", common=2), n=1),
        lambda v: Attack(v, sample, Recipe("pwws", erase=True), n=1),
    ):
        with pytest.raises(ValueError, match="training texts"):
            make(Victim(small_bert))


def test_the_lab_hides_what_a_user_would(victim, sample, lab):
    records = lab.run(Predict(victim, sample, HideRare(5), n=8))
    model, tokenizer = load_victim(victim)
    known = KnownWords.from_texts([text for text, _ in victim.data.texts()], 5)
    with defend(model, known, tokenizer=tokenizer), torch.no_grad():
        for (text, label), (recorded,) in zip(sample.texts(8), records.p_true, strict=True):
            probabilities = model(**tokenizer(text, return_tensors="pt").to(model.device)).logits.softmax(-1)
            assert recorded == pytest.approx(float(probabilities[0, label]), abs=2e-4)


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
@pytest.mark.parametrize(("beside", "passes"), [((), 3), ((DynamicAttention(0, (0.3, 0.3)),), 3), ((DROPOUT,), 5)])
def test_texts_that_differ_in_hidden_words_share_a_pass_unless_something_draws(kind, beside, passes):
    service, rows, seeds = service_of(kind), [], range(1, 6)
    texts = [f"w1 w3 {swap} w5 w7" for swap in ("w2", "w4", "w2 w4", "w9", "w6")]
    with defend(service.model, KnownWords(service.training.common_words(2)), *beside, tokenizer=service.tokenizer):
        expected = service.ask(texts, seeds)
    service.model.register_forward_hook(lambda _model, _inputs, output: rows.extend(output.logits))
    with service.defended((HideRare(2), *beside)):
        answers = service.ask(texts[:4], seeds[:4]) + service.ask(texts[4:], seeds[4:])
    torch.testing.assert_close(answers, expected)
    assert len(rows) == passes


def test_an_attacker_can_keep_to_common_words(victim, sample, lab):
    counts = Counter(word for text, _ in victim.data.texts() for word in words_in(text))
    least = {}
    for common in (0, 5):
        edits = lab.run(Attack(victim, sample, Recipe("pwws", common=common), n=8)).edits
        pairs = [(text, apply_edits(text, each)) for (text, _), each in zip(sample.texts(8), edits, strict=True)]
        least[common] = min(counts[word] for old, new in pairs for word in set(words_in(new)) - set(words_in(old)))
    assert least[0] < 5 <= least[5]


@pytest.mark.parametrize(
    ("word", "stretched"),
    [("Good", ["Goodd"]), ("so", ["soooo"]), ("don't", ["don'tt"]), ("good-", ["goodd-"]), ("--", []), ("好", [])],
)
def test_a_word_is_stretched_until_it_is_unknown(word, stretched):
    from dynattn_lite.lab.attacks.engine.swaps import Stretch

    assert Stretch(["good", "so", "soo", "sooo", "don", "t", "好"])._get_replacement_words(word) == stretched


def test_an_eraser_only_stretches_words_off_the_list(victim, sample, lab):
    known = {word for text, _ in victim.data.texts() for word in words_in(text)}
    records = lab.run(Attack(victim, sample, Recipe("pwws", erase=True), HideRare(1), n=8))
    changed = []
    for (text, _), edits in zip(sample.texts(8), records.edits, strict=True):
        pairs = zip(words_in(text), words_in(apply_edits(text, edits)), strict=True)
        changed += (its := [(old, new) for old, new in pairs if old != new])
        assert len(its) == len(edits) <= len(words_in(text)) / 5
    assert all(new not in known and new.rstrip(old[-1]) == old.rstrip(old[-1]) for old, new in changed)
    assert lexicons.stopwords() & {old for old, _ in changed}


def test_an_eraser_refuses_what_it_cannot_do():
    with pytest.raises(ValueError, match="choose one"):
        Recipe("pwws", erase=True, common=2)
    with pytest.raises(TypeError, match="True or False"):
        Recipe("pwws", erase="no")
    with pytest.raises(ValueError, match="leave out common and erase"):
        AdversarialTraining(Recipe("pwws", erase=True))


def test_a_confirming_attacker_is_not_fooled_by_one_lucky_draw():
    from dynattn_lite.lab.attacks.engine.goals import ConfidentlyWrong

    right, wrong, asked = [5.0, 0], [0, 5.0], []
    script = {"lucky": iter([wrong, *[right] * 4]), "real": iter([wrong] * 5), "miss": iter([right])}

    class Model:
        model = None

        def __call__(self, texts):
            asked.extend(texts)
            return torch.tensor([next(script[text]) for text in texts])

    goal = ConfidentlyWrong(Model(), 0.6, confirm=4)
    goal.ground_truth_output = 0
    outputs = goal._call_model_uncached([SimpleNamespace(tokenizer_input=text) for text in script])
    assert [goal._is_goal_complete(each, None) for each in outputs] == [False, True, False]
    assert Counter(asked) == {"lucky": 5, "real": 5, "miss": 1}


def test_varied_submissions_get_new_draws_from_a_keyed_defence(victim, sample, lab):
    same = Replay(Attack(victim, sample, "pwws", n=4), (DROPOUT, Keyed()), draws=6)
    records = lab.run({"same": same, "varied": replace(same, vary=True)})
    assert max(len(set(each)) for each in records["same"].p_true) == 1
    assert max(len(set(each)) for each in records["varied"].p_true) == 6
    assert records["same"].p_true.str[0].tolist() == pytest.approx(records["varied"].p_true.str[0].tolist(), abs=2e-4)


def test_accuracy_within_a_budget_and_over_tries():
    def frame(**columns):
        return pd.DataFrame({"text": list("abcd")[: len(next(iter(columns.values())))], "label": 1, **columns})

    attack, clean = frame(queries=[0, 10, 50]), frame(predicted=[[0], [1], [1], [1]])
    replay = frame(predicted=[[0, 0], [1, 0], [0, 0]])
    within = [metrics.accuracy_within(budget, attack, replay, clean).value for budget in (9, 10, 50)]
    assert within == pytest.approx([2 / 3, 1 / 2, 1 / 6])
    assert [metrics.never_wrong(replay, tries).value for tries in (1, 2)] == pytest.approx([1 / 3, 0])


def test_a_contest_passes_over_a_setting_that_buys_safety_with_accuracy(victim, lab):
    contest = Contest(victim, Data("sample", "validation", 16), n=12, clean=60)
    harmless, ruinous = (DynamicAttention(0.999),), (HideRare(300),)
    trials = contest.try_out(lab, Recipe("pwws"), {"idea": [ruinous, harmless]})
    assert trials["ASR_S"].iloc[0].value < trials["ASR_S"].iloc[1].value
    assert chosen(trials).setting["idea"] == harmless
    patient = Recipe("pwws", draws=4, confirm=4)
    assert contest.attack(patient, ruinous).recipe == Recipe("pwws")
    assert contest.attack(patient, harmless).recipe == patient


@pytest.mark.parametrize(
    ("lesson", "throughout"), [(DynamicAttention(), False), (HideRare(3), False), (DynamicAttention(), True)]
)
def test_practice_defends_the_last_epoch_or_all(victim, lesson, throughout, monkeypatch):
    defended, backward = [], TrainStep.backward

    def spy(step, *args, **how):
        defended.append(is_defended(step.model))
        backward(step, *args, **how)

    monkeypatch.setattr(TrainStep, "backward", spy)
    model, _ = train.train(replace(victim, train_texts=32, hardening=Practice(lesson, throughout)))
    assert defended == [throughout] * 4 + [True] * 2
    assert not is_defended(model)
