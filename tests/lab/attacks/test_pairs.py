"""Sentence pairs through `TextAttackWrapper`, against the tokenizer and the model used directly."""

import sys
from collections import OrderedDict
from types import SimpleNamespace

import nltk
import numpy as np
import pytest
import tiny
import torch
import transformers

from dynattn_lite import DynamicAttention, defend
from dynattn_lite.lab import TextAttackWrapper
from dynattn_lite.lab.serving import Client, serve

textattack = sys.modules["textattack"]  # imported above, without its downloads
PAIR = ("the film tells a good story", "the story is long and very bad")


@pytest.fixture(scope="module")
def bert(small_bert):
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(small_bert).eval()
    return model, transformers.AutoTokenizer.from_pretrained(small_bert)


def direct(model, tokenizer, *texts):
    with torch.no_grad():
        return model(**tokenizer(*texts, truncation=True, max_length=128, return_tensors="pt")).logits[0]


def test_pairs_and_single_texts_get_the_models_own_logits(bert):
    inputs = [PAIR, PAIR[0], list(PAIR[::-1]), PAIR, ("good", ""), ("", "good"), ("good " * 200, "bad " * 90)]
    expected = torch.stack([direct(*bert, *[each] if isinstance(each, str) else each) for each in inputs])
    for wrapper in (TextAttackWrapper(*bert), TextAttackWrapper.of(Client(serve(*bert), 0))):
        torch.testing.assert_close(wrapper(inputs), expected)
        assert wrapper.queries == len(inputs)


@pytest.mark.parametrize("kind", ["distilbert", "gpt2"])
def test_a_model_without_token_types_gets_none(kind):
    model, pairs = tiny.model(kind), [("w1 w2", "w3"), ("w4", "w5 w6 w7")]
    expected = torch.stack([direct(model, tiny.tokenizer(), *pair) for pair in pairs])
    tiny.assert_close(TextAttackWrapper(model, tiny.tokenizer())(pairs), expected)


@pytest.mark.parametrize("pair", [PAIR, list(PAIR)])
def test_a_pairs_tokens_and_gradient(bert, pair):
    model, tokenizer = bert
    batch, wrapper = tokenizer(*PAIR, return_tensors="pt"), TextAttackWrapper(*bert)
    assert wrapper.tokenize([pair]) == [batch.tokens()]
    found, ids = wrapper.get_grad(pair), batch.pop("input_ids")
    logits = model(inputs_embeds=(embeds := model.get_input_embeddings()(ids)), **batch).logits
    (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, logits.argmax(-1)), embeds)
    assert torch.equal(found["ids"], ids)
    np.testing.assert_allclose(found["gradient"], gradient[0], atol=1e-6)


def test_a_gradient_reaches_each_token_of_a_model_with_several_views_of_its_embeddings():
    model = tiny.model("bart", transformers.AutoModelForSequenceClassification)
    gradient = TextAttackWrapper(model, tiny.tokenizer()).get_grad(tiny.text(6))["gradient"]
    assert gradient.shape == (8, 32) and gradient.any(1).all()


def test_a_stock_recipe_attacks_a_pair(bert, monkeypatch):
    monkeypatch.setitem(vars(nltk.corpus), "stopwords", SimpleNamespace(words=lambda _: ["the", "is"]))
    model, tokenizer = bert
    wrapper = TextAttackWrapper(*bert)
    attack = wrapper.build(textattack.attack_recipes.DeepWordBugGao2018)
    with defend(model, DynamicAttention(m=(0.2, 0.2)), tokenizer=tokenizer):  # a fixed m draws nothing
        label = int(direct(*bert, *PAIR).argmax())
        result = attack.attack(OrderedDict(premise=PAIR[0], hypothesis=PAIR[1]), label)
        assert result.perturbed_result.attacked_text.tokenizer_input != PAIR
        for each in (result.original_result, result.perturbed_result):
            expected = direct(*bert, *each.attacked_text.tokenizer_input).softmax(-1)
            np.testing.assert_allclose(each.raw_output, expected, atol=1e-6)
    assert wrapper.queries == result.num_queries


@pytest.mark.parametrize(
    "bad", [None, 3, b"good", ("a",), ("a", "b", "c"), ("a", None), {"a": "b", "c": "d"}, [PAIR] * 2]
)
def test_nothing_else_is_read(bert, bad):
    wrapper = TextAttackWrapper(*bert)
    for use in (lambda: wrapper(["good", bad]), lambda: wrapper.get_grad(bad), lambda: wrapper.tokenize([bad])):
        with pytest.raises(TypeError, match="a string or a pair"):
            use()
    assert wrapper.queries == 0


def test_a_bare_text_is_no_batch_and_a_service_reads_no_repr(bert):
    with pytest.raises(TypeError, match="list of inputs"):
        TextAttackWrapper(*bert)("good")
    with pytest.raises(TypeError):
        serve(*bert).ask([None])
