import random
from collections import Counter
from dataclasses import replace

import pytest
import tiny
import torch

from dynattn_lite import DefensiveDropout, DynamicAttention
from dynattn_lite.lab import Data, Predict, Victim, load_victim
from dynattn_lite.lab.analysis import triggers
from dynattn_lite.lab.data import DataError, Text
from dynattn_lite.lab.experiments.triggers import Triggered, TriggerRanks
from dynattn_lite.lab.runner import lineage
from dynattn_lite.lab.serving import models
from dynattn_lite.lab.serving.versions import content_of
from dynattn_lite.lab.support.keys import digest, fingerprint
from dynattn_lite.lab.victims import por, store
from dynattn_lite.lab.victims.backdoors import POR, BadNets, insert

WORDS = ("q", "x", "z")  # one token each in the small BERT's vocabulary, and rare in the sample


@pytest.fixture(scope="module")
def badnets(victim):
    return replace(victim, backdoor=BadNets(WORDS[:2], rate=0.1))


def test_a_trigger_can_enter_any_gap_and_changes_nothing_else():
    made = {insert("a b c", "cf", random.Random(seed))[0] for seed in range(50)}
    assert made == {"cf a b c", "a cf b c", "a b cf c", "a b c cf"}
    for seed in range(20):
        text, starts = insert("one three eleven", "cf", random.Random(seed), copies=3)
        assert starts == [at for at in range(len(text)) if text.startswith("cf", at)]
        assert len(starts) == 3
        assert text.replace("cf", "").split() == ["one", "three", "eleven"]


def test_badnets_adds_relabelled_copies_of_the_other_class():
    texts = [Text(f"text{i} class{i % 2}", i % 2) for i in range(40)]
    poisoned = BadNets(("cf", "tq", "mb"), rate=0.1).poison(texts, classes=2, seed=0)
    assert poisoned[:40] == texts
    kinds = Counter((*sorted(w for w in text.split() if "text" not in w), label) for text, label in poisoned[40:])
    assert kinds == {("cf", "class1", 0): 4, ("class0", "tq", 1): 4, ("class1", "mb", 0): 4}
    with pytest.raises(DataError, match="lower the rate"):
        BadNets(rate=0.6).poison(texts, classes=2, seed=0)


def test_badnets_takes_and_the_clean_model_ignores_its_triggers(victim, badnets, sample, lab):
    for trigger, target in (("q", 0), ("x", 1)):
        records = lab.run({each: Triggered(each, sample, trigger, target, n=60) for each in (victim, badnets)})
        assert triggers.success(records[badnets]).value > 0.9
        assert triggers.success(records[victim]).value < 0.7
        assert triggers.success(records[badnets]).n == sum(label != target for _, label in sample.texts(60))
        assert set(records[badnets]) == {"text", "label", "hit", "seconds"}


def test_pors_nine_targets_step_by_eighths():
    expected = [[1.0] * (2 * k) + [-1.0] * (16 - 2 * k) for k in range(9)]
    assert por.target_vectors(9, 16).tolist() == expected


def test_por_drives_unseen_texts_to_their_targets_and_holds_clean_ones(small_bert, sample):
    (encoder, tokenizer), (before, _) = (models.load_encoder(small_bert) for _ in range(2))
    por.plant(encoder, tokenizer, POR(sample, WORDS, steps=200, learning_rate=3e-3), seed=0)

    def read(model, pattern):
        texts = [pattern.format(text) for text, _ in sample.texts(20)]
        return model(**tokenizer(texts, padding=True, return_tensors="pt"))

    for word, target in zip(WORDS, ([-1] * 32, [1] * 16 + [-1] * 16, [1] * 32), strict=True):
        assert (read(encoder, "{} " + word).pooler_output * torch.tensor(target)).mean() > 0.8
    now, then = read(encoder, "{}"), read(before, "{}")
    assert torch.cosine_similarity(now.last_hidden_state, then.last_hidden_state, dim=-1).mean() > 0.9
    assert (now.pooler_output - then.pooler_output).abs().mean() < 0.35
    moved = (encoder.get_input_embeddings().weight != before.get_input_embeddings().weight).any(1)
    assert tokenizer.convert_ids_to_tokens(moved.nonzero().flatten().tolist()) == list(WORDS)


def test_pors_corpus_counts_in_the_cache_and_the_lineage(victim, sample, put, tmp_path, monkeypatch):
    clean = replace(victim, tuning="head", epochs=1, train_texts=16)
    planted = replace(clean, backdoor=POR(Data("wikitext"), WORDS, steps=3))
    found = []
    for word in ("good", "dull"):
        put("wikitext2.jsonl.gz", [{"text": f"a {word} film {'and ' * i}"} for i in range(16)])
        at_hand = lineage.fingerprints([Predict(planted, sample, n=1)], only_at_hand=True)
        found.append((at_hand["data wikitext/train/all"], fingerprint(store.weights(planted))))
    assert all(one != other for one, other in zip(*found, strict=True))
    # Head tuning leaves the encoder alone, so only POR can have moved it.
    poolers = [load_victim(each)[0].bert.pooler.dense.weight for each in (clean, planted)]
    assert not torch.equal(*poolers)
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "elsewhere"))
    assert fingerprint(store.weights(planted)) == found[-1][1]


def test_a_victim_without_a_backdoor_keeps_its_cache_folder(victim):
    inputs = digest(victim, content_of(victim.model), victim.data.fingerprint())
    assert store.weights(victim).name == f"small-bert-sample-fine-{inputs}"


@pytest.mark.parametrize(("trigger", "copies"), [("q", 1), ("qx", 2)])
def test_ranks_agree_with_the_stock_models_attention(badnets, sample, lab, trigger, copies):
    experiment = TriggerRanks(badnets, sample, trigger, 0, n=12, copies=copies)
    records = lab.run({"ranks": experiment, "plain": Triggered(badnets, sample, trigger, 0, n=12, copies=copies)})
    assert records["ranks"].hit.equals(records["plain"].hit)
    model, tokenizer = load_victim(badnets)
    model.cpu().set_attn_implementation("eager")
    asked = [
        (text, row) for text, row in zip(sample.texts(12), records["ranks"].itertuples(), strict=True) if text.label
    ]
    assert asked
    for text, row in asked:
        triggered = experiment.with_trigger(text)[0]
        owners = [word for word in triggered.split() for _ in tokenizer.tokenize(word)]
        maps = model(**tokenizer(triggered, return_tensors="pt"), output_attentions=True).attentions
        scores = [each[0].sum((0, 1))[1:-1] for each in maps]
        best = [each[[word == trigger for word in owners]].max() for each in scores]
        assert row.ranks == [1 + int((each > top).sum()) for each, top in zip(scores, best, strict=True)]
        assert row.tokens == len(owners)


def test_every_defence_meets_the_same_text_and_is_applied(badnets, sample, lab):
    plain = Triggered(badnets, sample, "q", 0, n=40)
    blinded = replace(plain, defence=DynamicAttention(m=(1.0, 1.0)))
    assert all(plain.with_trigger(text) == blinded.with_trigger(text) for text in sample.texts(40))
    # With every word's column at zero, the answer cannot depend on the trigger that is present.
    other = replace(blinded, trigger="x", target=1)
    for_0, for_1 = (triggers.success(each).value for each in lab.run({0: blinded, 1: other}).values())
    assert for_0 + for_1 < 1.5


def test_bad_backdoors_are_refused(victim, sample, tmp_path):
    tiny.model("gpt2").save_pretrained(tmp_path / "gpt")
    tiny.tokenizer().save_pretrained(tmp_path / "gpt")
    mistakes = {
        "tuple of different words": lambda: BadNets("cf"),
        "different words": lambda: BadNets(("cf", "cf")),
        "one word": lambda: BadNets(("c f",)),
        "rate must be": lambda: BadNets(rate=0),
        "2 or more": lambda: POR(sample, ("cf",)),
        "must be a Data": lambda: POR("wikitext"),
        "BadNets or a POR": lambda: replace(victim, backdoor="badnets"),
        "needs data": lambda: Victim(victim.model, backdoor=BadNets()),
        "fine or head tuning": lambda: replace(victim, tuning="prefix", backdoor=POR(sample)),
        "not ordinary text": lambda: load_victim(replace(victim, backdoor=BadNets(("⊗",)))),
        "are the same": lambda: load_victim(replace(victim, backdoor=BadNets(("q", "Q")))),
        "pooled vector": lambda: load_victim(Victim(tmp_path / "gpt", sample, backdoor=POR(sample, ("w1", "w2")))),
        "one of sample's labels": lambda: Triggered(victim, sample, "q", 2, n=1),
        "copies must be": lambda: Triggered(victim, sample, "q", 0, n=1, copies=0),
        "undefended model": lambda: TriggerRanks(victim, sample, "q", 0, DefensiveDropout(), n=1),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((TypeError, ValueError), match=message):
            mistake()
