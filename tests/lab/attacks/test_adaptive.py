from dataclasses import replace

import pytest
import torch

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Recipe, Victim, apply_edits, load_victim, metrics
from dynattn_lite.lab.attacks.engine.search import search
from dynattn_lite.lab.data import lexicons
from dynattn_lite.lab.serving import Client, serve
from dynattn_lite.lab.serving.attention import attend


@pytest.fixture(scope="module")
def oracle(victim):
    """A text's attentive tokens and σ(A_s), from the maps that transformers itself returns."""
    model, tokenizer = load_victim(victim)
    model.set_attn_implementation("eager")

    def look(text):
        batch = tokenizer(text, return_tensors="pt")
        scores = torch.cat(model(**batch, output_attentions=True).attentions).sum((1, 2))[:, 1:-1]
        tokens = set(batch["input_ids"][0, 1:-1][scores.topk(5).indices].flatten().tolist())
        return tokens, (scores / scores.mean(1, keepdim=True)).std(1).max().item()

    return look


def test_padded_batches_give_each_texts_own_attention(victim, sample, oracle):
    service, texts = serve(*load_victim(victim)), [text for text, _ in sample.texts(8)]
    service.batch_tokens = 150
    for text, seen in zip(texts, attend(service, service.encode(texts)), strict=True):
        tokens, deviation = oracle(text)
        assert set(seen.attentive()) == tokens
        assert seen.deviation() == pytest.approx(deviation, rel=1e-3)


@pytest.mark.parametrize("rule", ["overlap", "flat"])
def test_every_adaptive_text_obeys_a_rule_that_plain_ones_break(victim, sample, lab, oracle, rule):
    texts = [text for text, _ in sample.texts(20)]
    threshold = 0.8 if rule == "overlap" else sorted(oracle(text)[1] for text in texts)[10]
    recipes = {"plain": Recipe("pwws"), "adaptive": Recipe("pwws", adaptive=rule, threshold=threshold)}
    records = lab.run({name: Attack(victim, sample, recipe, n=20) for name, recipe in recipes.items()})

    def obeys(text, edits):
        (before, _), (after, deviation) = oracle(text), oracle(apply_edits(text, edits))
        return len(before & after) / len(before | after) > threshold if rule == "overlap" else deviation < threshold

    found = {
        name: {obeys(*pair) for pair in zip(texts, each.edits, strict=True) if pair[1]}
        for name, each in records.items()
    }
    assert found["adaptive"] == {True}
    assert False in found["plain"]
    assert 0 < metrics.rejected(records["adaptive"]).value < 1
    assert metrics.rejected(records["plain"]).short == "no data"


def test_looking_at_attention_costs_no_query(victim, sample, lab):
    plain = Attack(victim, sample, "pwws", n=16)
    lax = replace(plain, recipe=Recipe("pwws", adaptive="flat", threshold=1000))
    records = lab.run({"plain": plain, "lax": lax, "defended": replace(lax, defence=DynamicAttention())})
    assert records["lax"][["edits", "queries"]].equals(records["plain"][["edits", "queries"]])
    assert metrics.rejected(records["lax"]).value == metrics.rejected(records["defended"]).value == 0


@pytest.mark.parametrize("defence", [(), (DynamicAttention(),)])
def test_a_candidate_goes_through_the_model_once(victim, sample, defence):
    service, rows = serve(*load_victim(victim)), []
    service.model.register_forward_hook(lambda _model, _inputs, output: rows.append(len(output.logits)))
    ((text, label),) = sample.texts(1)
    lax = Recipe("pwws", adaptive="flat", threshold=1000)
    with service.defended(defence):
        record = search(lax, Client(service, 0), text, label, lexicons.find("wordnet"))
    assert record["candidates"] > record["queries"] / 3
    assert sum(rows) <= record["queries"]


def test_a_remembered_draw_serves_one_query(victim):
    service, kept = serve(*load_victim(victim)), torch.tensor([7.0, -7.0])
    texts = ["a dull film that goes nowhere and takes its time getting there", "a fine film"] * 2
    with service.defended((DynamicAttention(),)):
        client, untouched = Client(service, 0), Client(service, 0)(texts)
        client.remember(texts[:1], [kept])
        first, *rest = client(texts)
    assert first is kept
    torch.testing.assert_close(rest, untouched[1:], atol=1e-4, rtol=0)
    assert client.queries == 4


def test_bad_rules_are_refused(sample):
    for options in ({"adaptive": "flatt"}, {"threshold": 1}, {"adaptive": "overlap", "threshold": 1}):
        with pytest.raises(ValueError, match=r"adaptive|threshold"):
            Recipe("pwws", **options)
    with pytest.raises(ValueError, match="need a classifier"):
        Attack(Victim("any", task=""), sample, Recipe("pwws", adaptive="flat"), n=1)
