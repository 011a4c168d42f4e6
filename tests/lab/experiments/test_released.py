from dataclasses import replace

import pytest
import torch
import transformers

from dynattn_lite import DefensiveDropout, DynamicAttention
from dynattn_lite.lab import Data, Lab, Predict, Victim, load_victim
from dynattn_lite.lab.data import DataError, Text
from dynattn_lite.lab.experiments.base import Case
from dynattn_lite.lab.experiments.released import PredictByRules
from dynattn_lite.lab.serving import serve

TEXTS = Data("sample")


@torch.no_grad()
def naive(model, tokenizer, batch, setting, count):
    """BERT by hand on a padded batch, with the first text's columns scaled in every text's map. m is fixed."""
    inputs = tokenizer([text for text, _ in batch], padding=True, return_tensors="pt")
    present = inputs["attention_mask"].bool()
    end = int(present[0].sum()) - 1  # the first text's [SEP]
    words = sum(len(text.split()) for text, _ in batch) / len(batch)
    m = int(setting.m[0] * (words if count == "words" else end - 1))
    hidden = model.bert.embeddings(inputs["input_ids"])
    for layer in model.bert.encoder.layer:
        own = layer.attention.self
        q, k, v = (part(hidden).unflatten(2, (2, -1)).transpose(1, 2) for part in (own.query, own.key, own.value))
        logits = q @ k.mT / q.shape[-1] ** 0.5
        maps = logits.masked_fill(~present[:, None, None], -torch.inf).softmax(-1)
        ranked = (
            logits[0, :, 1:end, 1:end].softmax(-1) if setting.ranking == "released" else maps[0, :, : end + 1, 1:end]
        )
        maps[..., 1 + ranked.sum((0, 1)).argsort(descending=True)[:m]] *= setting.beta
        hidden = layer.attention.output((maps @ v).transpose(1, 2).flatten(2), hidden)
        hidden = layer.output(layer.intermediate(hidden), hidden)
    probabilities = model.classifier(model.bert.pooler(hidden)).softmax(-1)
    return [float(row[label]) for row, (_, label) in zip(probabilities, batch, strict=True)]


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("count", ["tokens", "words"])
@pytest.mark.parametrize(
    "setting",
    [DynamicAttention(0, (0.5, 0.5)), DynamicAttention(0.3, (0.25, 0.25), ranking="released")],
    ids=["paper", "released"],
)
def test_the_rules_match_a_naive_padded_batch(lab, victim, setting, count, batch):
    records = lab.run(PredictByRules(victim, TEXTS, setting, n=24, count=count, batch=batch))
    model, tokenizer = load_victim(victim)
    texts = TEXTS.texts(24)
    expected = [
        p for at in range(0, 24, batch) for p in naive(model, tokenizer, texts[at : at + batch], setting, count)
    ]
    assert records["p_true"].str[0].tolist() == pytest.approx(expected, abs=1e-4)
    assert records["words"].tolist() == [text.count(" ") + 1 for text, _ in texts]


@pytest.mark.parametrize(
    "rules", [{}, {"defence": DynamicAttention(m=(0.01, 0.02)), "count": "words", "batch": 4}], ids=["none", "m of 0"]
)
def test_with_nothing_to_weaken_it_answers_as_predict_does(lab, victim, rules):
    ours, plain = lab.run(PredictByRules(victim, TEXTS, n=8, **rules)), lab.run(Predict(victim, TEXTS, n=8))
    assert ours["p_true"].str[0].tolist() == pytest.approx(plain["p_true"].str[0].tolist(), abs=1e-4)


def test_a_record_depends_on_neither_n_nor_the_tasks(victim, tmp_path, monkeypatch):
    experiment = PredictByRules(victim, TEXTS, DynamicAttention(m=(0.1, 0.9)), n=14, count="words", batch=4)
    whole = Lab(tmp_path / "whole", precision="float32").run(experiment)
    monkeypatch.setattr(PredictByRules, "texts_per_task", 3)
    lab = Lab(tmp_path / "pieces", precision="float32")
    for n in (1, 6, 14):
        assert lab.run(replace(experiment, n=n))["p_true"].equals(whole["p_true"][:n])
    assert not lab.run(replace(experiment, seed=1))["p_true"].equals(whole["p_true"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"count": "word"}, "Did you mean 'words'"),
        ({"batch": 0}, "batch must be"),
        ({"defence": ()}, "DynamicAttention as its one defence"),
        ({"defence": (DynamicAttention(), DefensiveDropout())}, "DynamicAttention as its one defence"),
        ({"victim": Victim("t5", task="summarize: ")}, "need a classifier"),
        ({"victim": Victim("bert", TEXTS, "prefix")}, "virtual tokens"),
        ({"draws": 2}, "one draw"),
    ],
)
def test_rules_that_cannot_apply_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        replace(PredictByRules(Victim("bert"), TEXTS, DynamicAttention(), n=4, batch=4), **changes)


def test_a_batch_needs_berts_layers_and_the_same_corpus(victim):
    tokenizer = load_victim(victim)[1]
    config = transformers.DistilBertConfig(vocab_size=len(tokenizer), dim=8, n_layers=1, n_heads=2, hidden_dim=8)
    service = serve(transformers.DistilBertForSequenceClassification(config).eval(), tokenizer)
    experiment = PredictByRules(victim, TEXTS, DynamicAttention(), n=2, batch=4)
    with pytest.raises(ValueError, match="layers like BERT's"):
        experiment.measure(service, [Case(text) for text in TEXTS.texts(2)], None)
    with pytest.raises(DataError, match="another copy of sample"):
        experiment.measure(service, [Case(Text("not in the sample", 0))], None)
