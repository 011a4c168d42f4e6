"""Published tokenizers, which differ in what is special. These tests download them."""

import pytest
import tiny
from transformers import AutoTokenizer

from dynattn_lite import DynamicAttention, defend, record_attention

TOY = (
    "Grande: Ne what it's supposed to; I'm using these for homemade TRX straps "
    "and iike the look of the shiny, all-black."
)


def record(name, kind, texts):
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    net = tiny.model(kind, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id)
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    with defend(net, DynamicAttention(), tokenizer=tokenizer, seed=0), record_attention(net, maps=False) as seen:
        tiny.logits(net, inputs)
    ids = inputs["input_ids"][0]
    return seen, tokenizer.convert_ids_to_tokens(ids[seen.candidates[0][0]].tolist())


def test_the_papers_example_has_36_tokens_and_m_from_3_to_7():
    seen, candidates = record("google-bert/bert-base-cased", "bert", [TOY] * 40)
    assert len(candidates) == 36
    assert all(set(layer.sum(1).tolist()) == {3, 4, 5, 6, 7} for layer in seen.chosen)


@pytest.mark.parametrize(
    ("name", "kind", "text", "expected"),
    [
        ("google-bert/bert-base-cased", "bert", "a \N{SNOWMAN} [MASK]", ["a", "[UNK]"]),
        ("distilbert/distilgpt2", "gpt2", "a<|endoftext|>", ["a"]),
        ("google-t5/t5-small", "t5", "good<extra_id_0>", ["\N{LOWER ONE EIGHTH BLOCK}good"]),
    ],
)
def test_what_counts_as_text(name, kind, text, expected):
    assert record(name, kind, [text, TOY])[1] == expected
