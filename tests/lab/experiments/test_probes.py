from dataclasses import replace

import pytest
import torch

from dynattn_lite import replace_attention
from dynattn_lite.lab import Attack, Predict, load_victim
from dynattn_lite.lab.experiments import probes
from dynattn_lite.lab.experiments.probes import AttentiveTokens, SwappedAttention, UniformAttention
from dynattn_lite.lab.serving import serve
from dynattn_lite.lab.serving.attention import attend


def test_probes_read_only_successful_and_aligned_texts(victim, sample, lab):
    attack = Attack(victim, sample, "pwws", n=40)
    records = lab.run(
        {"attack": attack, "swapped": SwappedAttention(attack), "tokens": AttentiveTokens(attack, layers=2)}
    )
    succeeded = records["attack"].outcome == "success"
    assert records["tokens"].p_adversarial.notna().equals(succeeded.rename("p_adversarial"))
    swapped = records["swapped"][succeeded]
    assert set(swapped.aligned) == {True, False}
    assert (swapped.benign.notna() == swapped.aligned).all()


@pytest.mark.parametrize("tuning", ["fine", "prefix", "prompt"])
def test_maps_are_read_and_swapped_as_eager_attention_would(victim, tuning, monkeypatch):
    victim = replace(victim, tuning=tuning, train_texts=32)
    service, (eager, _) = serve(*load_victim(victim)), load_victim(victim)
    clean, changed = service.encode(["the film is good and very funny", "a bad long story with no end"])

    def run_eagerly(ids, softmax):
        with monkeypatch.context() as patch:
            patch.setattr(torch.nn.functional, "softmax", softmax)
            return eager(**service.pad([ids]), output_attentions=True).logits[0]  # which makes BERT eager

    maps = []
    run_eagerly(clean, lambda logits, **_: maps.append(logits.softmax(-1)) or maps[-1])
    scores = torch.cat(maps).sum((1, 2))[:, -len(clean) + 1 : -1]
    torch.testing.assert_close(attend(service, [clean])[0].scores, scores)

    expected = run_eagerly(changed, lambda *_, **__: maps.pop(0))
    with replace_attention(service.model, probes._maps(service, [clean])):
        torch.testing.assert_close(probes._logits(service, [changed])[0], expected)
    assert not torch.allclose(probes._logits(service, [changed])[0], expected, atol=1e-4)


def test_uniform_attention_answers_as_a_model_with_no_queries_does(victim, sample, lab):
    model, tokenizer = load_victim(victim)
    for layer in model.bert.encoder.layer:  # every score is then zero, and their softmax is uniform
        layer.attention.self.query.weight.zero_()
        layer.attention.self.query.bias.zero_()
    batch = tokenizer([each.text for each in sample.texts(60)], padding=True, return_tensors="pt")
    expected = model(**batch).logits.argmax(-1, keepdim=True).tolist()

    assert lab.run(UniformAttention(victim, sample, n=60)).predicted.tolist() == expected
    assert lab.run(Predict(victim, sample, n=60)).predicted.tolist() != expected
