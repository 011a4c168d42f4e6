"""The worst-case test, checked by sending every attack's texts to the stock model."""

import warnings
from dataclasses import replace

import pandas as pd
import pytest
import torch

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import (
    Data,
    InvalidEvaluationWarning,
    Lab,
    Recipe,
    Victim,
    apply_edits,
    load_victim,
    worst_case,
)
from dynattn_lite.lab.studies.worst_cases import ATTACKS, DIRECT

TEXTS, N = Data("sample", max_words=25), 40
pytestmark = pytest.mark.filterwarnings("ignore::dynattn_lite.lab.InvalidEvaluationWarning")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("worst"), precision="float32")


@pytest.fixture(scope="module")
def blinding(victim, tmp_path_factory):
    """The same classifier, with a pooler that is so steep that nearly every text gets one of two margins."""
    model, tokenizer = load_victim(victim)
    pooler, head = model.bert.pooler.dense, model.classifier
    with torch.no_grad():
        pooler.weight[:] = 1e4 * (head.weight[1] - head.weight[0]) @ pooler.weight
        pooler.bias.zero_()
        head.weight[0], head.weight[1], head.bias[:] = -0.1, 0.1, 0
    folder = tmp_path_factory.mktemp("blinding")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Victim(str(folder))


@pytest.fixture(scope="module")
def found(lab, victim, blinding):
    return worst_case(lab, blinding, TEXTS, guide=victim, n=N, others=[victim])


@pytest.mark.parametrize("words", [0, 1, 3, None])
def test_a_text_counts_only_if_the_stock_model_gets_every_attacks_text_right(found, blinding, words):
    model, tokenizer = load_victim(blinding)
    survived = []
    for index, (text, label) in enumerate(TEXTS.texts(N)):
        tries = found.tries[found.tries["index"] == index]
        assert set(tries["attack"]) > set(ATTACKS)
        texts = [apply_edits(text, edits) for edits in tries["edits"] if words is None or len(edits) <= words]
        logits = model(**tokenizer(texts, padding=True, return_tensors="pt").to(model.device)).logits
        survived.append((label, bool((logits.argmax(1) == label).all())))
    table = pd.DataFrame(survived, columns=["label", "right"])
    assert found.accuracy(words).per_text.tolist() == table["right"].tolist()
    assert [each.value for each in found.by_class(words).values()] == table.groupby("label")["right"].mean().tolist()


def test_it_warns_of_a_model_that_blinds_the_search_and_of_no_other(lab, victim, blinding, found):
    assert found.accuracy(attacks=[DIRECT]).value > found.accuracy().value + 0.1
    with pytest.warns(InvalidEvaluationWarning, match="misleads a search"):
        worst_case(lab, blinding, TEXTS, guide=victim, n=N)
    with warnings.catch_warnings(action="error", category=InvalidEvaluationWarning):
        assert worst_case(lab, victim, TEXTS, guide=victim, n=N).warning is None


def test_the_examples_are_the_texts_that_an_attack_turned(found):
    turned = (found.accuracy(0).per_text - found.accuracy().per_text).to_numpy().nonzero()[0]
    examples = found.examples()
    assert examples["index"].tolist() == turned.tolist()
    assert (examples["words"] <= 1).sum() == round(N * (found.accuracy(0).value - found.accuracy(1).value))
    assert (examples["original"] != examples["adversarial"]).all()


def test_a_random_defence_is_judged_on_ten_fresh_draws(lab, victim):
    modest = Recipe("greedy", max_queries=40)
    found = worst_case(lab, victim, TEXTS, guide=victim, n=6, defence=DynamicAttention(beta=0), recipe=modest)
    assert found.tries["right"].between(0.05, 0.95).any() and found.tries["queries"].max() <= 40
    values = [each.value for each in found.table().loc["all"]]
    assert values == sorted(values, reverse=True)
    with pytest.raises(ValueError, match="replays need"):
        found.accuracy(attacks=["replays"])


def test_bad_input_is_refused_before_any_work(tmp_path, victim):
    lab = Lab(tmp_path)
    with pytest.raises(ValueError, match="greedy search, not pwws"):
        worst_case(lab, victim, TEXTS, guide=victim, n=2, recipe=Recipe("pwws"))
    with pytest.raises(ValueError, match="needs a classifier"):
        worst_case(lab, replace(victim, data=None, task="summarize: "), TEXTS, guide=victim, n=2)
    assert not list(tmp_path.iterdir())
