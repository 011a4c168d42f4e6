import copy

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from transformers import AutoModelForSequenceClassification

from dynattn_lite import defend
from dynattn_lite.lab import Data, harden, load_victim
from dynattn_lite.lab.victims import harden_checks
from dynattn_lite.lab.victims.store import weights

ROWS = Data("sample", "train", 16).texts(32)
TEXTS, LABELS = zip(*ROWS, strict=True)


@pytest.fixture
def pair(victim):
    return load_victim(victim)


def same(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def lora(**options):
    return peft.LoraConfig(**{"task_type": "SEQ_CLS", "r": 2} | options)


@pytest.mark.parametrize(("bias", "message"), [(100, "little better than a guess"), (float("nan"), "diverged")])
def test_a_ruined_model_is_not_returned(pair, monkeypatch, bias, message):
    before = copy.deepcopy(pair[0])
    monkeypatch.setattr(
        "dynattn_lite.lab.victims.harden.fit", lambda model, *_, **__: model.classifier.bias.data[0].fill_(bias)
    )
    with pytest.raises(RuntimeError, match=message):
        harden(*pair, TEXTS, LABELS)
    assert same(pair[0], before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": LABELS[1:]}, "one label for each"),
        ({"labels": [0] * 32}, "no text has the label 'positive'"),
        ({"labels": [2] * 32}, r"labels\[0\] is 2"),
        ({"texts": [float("nan")] * 32}, r"texts\[0\] is nan"),
        ({"labels": np.eye(2)[list(LABELS)]}, r"labels\[0\] is \["),
        ({"labels": ["pos"] * 32}, "id2label"),
        ({"labels": [1 - each for each in LABELS]}, r"look swapped.*\{0: 1, 1: 0\}"),
        ({"texts": pd.Series(TEXTS)[::-1], "labels": pd.Series(LABELS)}, "two orders"),
        ({"texts": ["Dieser Streifen langweilt wirklich jeden Zuschauer"] * 32}, "are English"),
        ({"labels": None}, "texts and their labels"),
        ({"texts": pd.DataFrame(ROWS)}, "table holds its own labels"),
        ({"held_out": ROWS}, "none is left"),
        ({"epochs": 0}, "epochs"),
        ({"learning_rate": 0}, "learning_rate"),
    ],
)
def test_bad_input_names_its_cause(pair, changes, message):
    with pytest.raises(ValueError, match=message):
        harden(*pair, **{"texts": TEXTS, "labels": LABELS} | changes)


def test_a_model_that_it_cannot_train_is_refused(pair):
    model, tokenizer = pair
    with pytest.raises(ValueError, match="not BertModel"):
        harden(model.bert, tokenizer, TEXTS, LABELS)
    with defend(model, tokenizer=tokenizer), pytest.raises(ValueError, match="is defended"):
        harden(model, tokenizer, TEXTS, LABELS)
    model.config.problem_type = "multi_label_classification"
    with pytest.raises(ValueError, match="one of two or more"):
        harden(model, tokenizer, TEXTS, LABELS)


def test_a_tokenizer_with_no_fast_kind_is_named_as_the_cause(pair, tmp_path):
    (tmp_path / "vocab.txt").write_text("a 1\n")
    (tmp_path / "bpe.codes").write_text("t h 1\n")
    slow = transformers.BertweetTokenizer(str(tmp_path / "vocab.txt"), str(tmp_path / "bpe.codes"))
    with pytest.raises(ValueError, match=r"BertweetTokenizer.*the model has no fast tokenizer"):
        harden(pair[0], slow, TEXTS, LABELS)


def test_an_adapter_on_a_base_with_no_pooler_is_refused(pair, tmp_path):
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 16, "pooler_hidden_size": 24}
    transformers.DebertaV2Model(
        transformers.DebertaV2Config(len(pair[1]), num_attention_heads=2, **sizes)
    ).save_pretrained(tmp_path)
    base = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="pooler"):
        harden(peft.get_peft_model(base, lora(target_modules=["query_proj"])), pair[1], TEXTS, LABELS)


def test_a_new_head_that_leans_the_wrong_way_is_no_swap(pair):
    model, tokenizer = pair
    for weight in model.classifier.parameters():
        weight.data *= -1
    with pytest.raises(ValueError, match="look swapped"):
        harden_checks.check_texts(model, tokenizer, ROWS)
    for weight in model.classifier.parameters():
        weight.data *= 0.01
    harden_checks.check_texts(model, tokenizer, ROWS)


def test_an_adapter_that_would_be_saved_without_its_training_is_refused(victim, pair, tmp_path):
    def base():
        return AutoModelForSequenceClassification.from_pretrained(weights(victim))

    (unfrozen := peft.get_peft_model(base(), lora())).save_pretrained(tmp_path)
    unfrozen.get_input_embeddings().requires_grad_()
    cases = {
        "without base_model.model.bert.embeddings.word_embeddings": unfrozen,
        "without the head": peft.get_peft_model(base(), lora(task_type=None)),
        "transformers holds this adapter": AutoModelForSequenceClassification.from_pretrained(tmp_path),
        "base is in no folder": peft.get_peft_model(harden(base(), pair[1], TEXTS, LABELS, epochs=1), lora()),
    }
    for message, model in cases.items():
        with pytest.raises(ValueError, match=message):
            harden(model, pair[1], TEXTS, LABELS)


def test_a_token_that_the_model_lacks_is_named_as_the_cause(pair):
    pair[1].add_special_tokens({"pad_token": "<new>"})
    with pytest.raises(ValueError, match="resize_token_embeddings"):
        harden(*pair, TEXTS, LABELS)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("xlnet", {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16}),
        ("longformer", {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 16, "attention_window": 64}),
    ],
)
def test_a_model_that_cannot_be_given_copies_is_refused_before_any_step(pair, monkeypatch, kind, sizes):
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(pair[1]), pad_token_id=0, **sizes)
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda *_: pytest.fail("it took a step"))
    with pytest.raises(ValueError, match="pads or rearranges"):
        harden(AutoModelForSequenceClassification.from_config(config), pair[1], TEXTS, LABELS)
